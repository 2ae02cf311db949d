"""What the training loop and `Detector` ask of a detector's network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL.Image import Image
from torch import Tensor, nn

from owd_core.memory.priors import Priors
from owd_core.pretrained.roles import Proposals


@dataclass(frozen=True)
class Classes:
    """The classes being looked for. A label is an index into these."""

    phrases: tuple[str, ...]  # [c] as a text model should read them
    words: Tensor  # [c, e] in the word space of V2L
    taught: Tensor | None = None  # [c] those with a training box, true or mined; None: class scores are not trained
    shown: Tensor | None = None  # [c] those whose prototype is made of examples alone


@dataclass(frozen=True)
class ImageFeatures:
    """One image, as the frozen models and the memory see it. Tensors are on the device."""

    size: tuple[int, int]  # width and height
    image: Callable[[], Image]  # decodes it, for a network that reads pixels
    grid: Tensor  # [h, w, d] whitened patch features, covering the whole image
    detail: Tensor  # [h, w, d] from an early layer
    proposals: Proposals
    prototypes: Tensor  # [c, d] what the memory recalls of each class here; zero where it has nothing
    priors: Priors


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
    borrowed: int = 0  # how many of the last rows are a pretrained proposer's boxes, as it gave them


class Network(nn.Module, ABC):
    """Its parameters that require gradients are trained; `stored()` is saved with the model."""

    overlap: float  # of two boxes of a class with a higher IoU, the weaker is dropped; 1 keeps all
    competitive = False  # whether a class's score depends on which other classes are being looked for

    @abstractmethod
    def loss(self, views: Sequence[ImageFeatures], targets: Sequence[Target], classes: Classes) -> dict[str, Tensor]:
        """Named terms, each a mean over the batch. Their sum is minimised."""

    @abstractmethod
    def score(self, view: ImageFeatures, classes: Classes) -> Scored: ...

    def stored(self) -> dict[str, Tensor]:
        """The tensors that a newly built network lacks. They are loaded with `strict=False`."""
        return self.state_dict()
