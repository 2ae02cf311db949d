"""Training of a detection network on stored features, for `propose` and `train` alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from owd_core.cache import Arrays, Namespace
from owd_core.detection.network import Classes, Network, Target
from owd_core.features.dataset import StoredFeatures
from owd_core.features.extractor import FeatureExtractor, ImageFeatures
from owd_core.memory.entries import photo_id
from owd_core.memory.retrieval import Shortlists
from owd_core.pretrained.runtime import autocast
from owd_core.training.augmentation import Augmenter
from owd_core.training.dataset import CachedPriors, TrainingSet
from owd_core.training.loop import Loaded, Rows, Run, fit


@dataclass(frozen=True)
class PriorSampler:
    """Gives a training photo the memory's priors for one step. A photo never retrieves its own boxes."""

    memory: Shortlists
    cache: Namespace

    def __call__(self, sha: str, image: ImageFeatures, target: Target) -> ImageFeatures:
        def compute() -> Arrays:
            assert image.context is not None
            with autocast("fp32"):
                prototypes = self.memory.recall(image.context, image.grid.shape[2], exclude=photo_id(sha))
            return CachedPriors.of(image.with_priors(prototypes, self.memory.settings), target).arrays

        return CachedPriors(self.cache.get_or_compute(sha, compute)).draw(image, target)


def train_network(
    run: Run,
    network: Network,
    photos: StoredFeatures,
    extractor: FeatureExtractor,
    labelled: TrainingSet,
    classes: Classes,
    augment: Augmenter,
    with_priors: Callable[[str, ImageFeatures, Target], ImageFeatures] = lambda _, image, __: image,
) -> None:
    def losses(batch: Sequence[Loaded]) -> dict[str, Tensor]:
        targets = [labelled.target(row) for row, _ in batch]
        images = [
            with_priors(labelled.samples[row].photo.sha, photos.features(row, extractor, read), target)
            for (row, read), target in zip(batch, targets, strict=True)
        ]
        if not network.pretrained:  # such a network reads pixels, which the augmentation leaves as they are
            images, targets = augment(images, targets)
        return network.loss(images, targets, classes)

    if fit(run, network, losses, Rows(labelled.epoch(), photos.read, labelled.shape), not network.pretrained):
        network.mark_trained()
