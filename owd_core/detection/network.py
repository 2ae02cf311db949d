"""What training and `Detector` ask of a network, whichever kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from owd_core.alignment.v2l import V2L
from owd_core.detection.settings import NetworkSettings, ProposalSettings, RegionSettings
from owd_core.errors import OwdError
from owd_core.features.extractor import ImageFeatures
from owd_core.memory.entries import Entries
from owd_core.pretrained.roles import Proposals
from owd_core.pretrained.runtime import device


@dataclass(frozen=True)
class Classes:
    """The classes being looked for. A label is an index into these."""

    phrases: tuple[str, ...]  # [c] as a text model should read them
    words: Tensor  # [c, e] in the word space of V2L
    seen: Tensor | None = None  # [c] those with a training box, true or mined; None: class scores are not trained
    few_shot: Tensor | None = None  # [c] those whose prototype is made of examples alone


@dataclass(frozen=True)
class Target:
    boxes: Tensor  # [n, 4] xyxy in pixels
    labels: Tensor  # [n]
    weights: Tensor  # [n] 1 for a true box, its confidence for a mined one
    exhaustive: Tensor  # [c] the classes that may be taught as absent wherever they have no box


@dataclass(frozen=True)
class Scored:
    boxes: Tensor  # [q, 4] xyxy in pixels
    scores: Tensor  # [q, c] from 0 to 1
    external: int = 0  # how many of the last rows are a pretrained proposer's boxes, as it gave them
    objectness: Tensor | None = None  # [q] how surely each box fits an object of any class, if the network can say
    teacher: Tensor | None = None  # [q, c] the teacher's probabilities
    layouts: tuple[Tensor, Tensor] | None = None  # columns [k] that mirror each other, and their odds [q, k]


class Network(nn.Module, ABC):
    """Its parameters that require gradients are trained; `stored()` is saved with the model."""

    competitive: bool  # whether a class's score depends on which other classes are being looked for
    pretrained: bool  # whether it comes with its own backbone and weights, rather than learning on stored features
    background_weight = 0.0  # in the class loss, for a network that has a background class

    @staticmethod
    def build(settings: NetworkSettings, v2l: V2L | None) -> "Network":
        if isinstance(settings, ProposalSettings):
            from owd_core.detection.zero_shot import ProposalNetwork

            return ProposalNetwork()
        if isinstance(settings, RegionSettings):
            from owd_core.detection.region.network import RegionNetwork

            assert v2l
            return RegionNetwork(settings, v2l).to(device()).eval()
        from owd_core.detection.grounding_dino.network import GroundingDinoNetwork

        return GroundingDinoNetwork(settings).to(device()).eval()

    @abstractmethod
    def loss(self, images: Sequence[ImageFeatures], targets: Sequence[Target], classes: Classes) -> dict[str, Tensor]:
        """Named terms, each a mean over the batch. Their sum is minimised."""

    @abstractmethod
    def score(self, image: ImageFeatures, classes: Classes) -> Scored: ...

    def propose(self, image: ImageFeatures) -> Proposals:
        """Class-agnostic boxes for mining, besides the pretrained proposer's."""
        return Proposals.none()

    def imprints(self, words: Tensor, trained: Entries, examples: Entries) -> Tensor:
        """What to add to each word vector [c, e], so that it suits its examples."""
        return torch.zeros_like(words)

    def mark_trained(self) -> None:
        """Called after training on at least one batch."""

    def warm_start(self, file: Path) -> None:
        """Take up the weights that `propose` trained, if they are of use to this network."""

    def stored(self) -> dict[str, Tensor]:
        """The tensors that a newly built network lacks."""
        return self.state_dict()

    def save(self, file: Path) -> None:
        save_file({name: tensor.detach().cpu().contiguous().clone() for name, tensor in self.stored().items()}, file)

    def load(self, file: Path) -> None:
        tensors = load_file(file)
        if {name: each.shape for name, each in tensors.items()} != {k: v.shape for k, v in self.stored().items()}:
            raise OwdError(f"{file} does not hold this model's weights. Make it again with `owd run`.")
        self.load_state_dict(tensors, strict=False)
