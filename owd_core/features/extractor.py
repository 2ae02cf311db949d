"""From a photo, or from what the store holds of it, to the features that a network reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from PIL.Image import Image
from torch import Tensor

from owd_core.alignment.whitening import Whitening
from owd_core.cache import Arrays
from owd_core.data.records import Scene
from owd_core.features.transforms import GRIDS, scene_embeddings, small_transforms
from owd_core.memory.entries import context_term
from owd_core.memory.priors import Priors, find_priors
from owd_core.memory.settings import MemorySettings
from owd_core.pretrained import runtime
from owd_core.pretrained.loading import Pretrained
from owd_core.pretrained.roles import Proposals


@dataclass(frozen=True)
class ImageFeatures:
    """One image, as the frozen models and the memory see it. Tensors are on the device."""

    size: tuple[int, int]  # width and height
    pixels: Callable[[], Image]  # decodes the image, for a model that reads it
    grid: Tensor  # [h, w, d] whitened patch features, covering the whole image
    detail: Tensor  # [h, w, d] from an early layer
    proposals: Proposals  # the pretrained proposer's
    prototypes: Tensor  # [c, d] what the memory recalls of each class here; zero where it has nothing
    priors: Priors
    context: Tensor | None = None  # [e] the image's term of the memory's keys and queries
    names: tuple[str, ...] = ()  # the captioner's candidates

    def with_priors(self, prototypes: Tensor, settings: MemorySettings, sought: int | None = None) -> "ImageFeatures":
        """With prototypes [c, d], and the anchors of the first `sought` classes."""
        labels = torch.nonzero(prototypes[:sought].any(1))[:, 0]
        priors = find_priors(self.grid, prototypes[labels], labels, settings.anchors, settings.prompts)
        return replace(self, prototypes=prototypes, priors=priors)


@dataclass(frozen=True)
class FeatureExtractor:
    models: Pretrained
    whitening: Whitening
    memory: MemorySettings

    def extract(self, images: Sequence[Image], describe: bool) -> list[ImageFeatures]:
        """Run the frozen models. The captioner runs only to `describe` the images, for the memory or for names."""
        results = [transform.compute(self.models, images) for transform in (GRIDS, *small_transforms(self.models))]
        scenes = self.models.captioner(images) if describe else [Scene()] * len(images)
        results += [scene_embeddings(self.models, scenes)] if describe else []
        return [
            self.assemble(image.size, image.copy, {key: part[key] for part in parts for key in part}, scene)
            for image, scene, *parts in zip(images, scenes, *results, strict=True)
        ]

    def assemble(
        self, size: tuple[int, int], pixels: Callable[[], Image], arrays: Arrays, scene: Scene
    ) -> ImageFeatures:
        """The features of one image, from the arrays of all its transforms."""
        given = {name: runtime.upload(torch.from_numpy(array)) for name, array in arrays.items()}
        with runtime.autocast(self.models.backbones.precision):
            grid = self.whitening(given["grid"])
        empty = torch.zeros(0, grid.shape[2], device=grid.device)
        proposals = Proposals(given.get("boxes", empty[:, :4]), given.get("objectness", empty[:, 0]))
        context = None
        if "scene" in given:
            context = context_term(given["scene"], given.get("image", 0 * given["scene"]), self.memory).cpu()
        detail = given["detail"].to(grid.dtype)
        return ImageFeatures(size, pixels, grid, detail, proposals, empty, Priors.none(grid), context, scene.names)
