"""From a photo, or from what the store holds of it, to the features that a network reads."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache

import torch
from PIL.Image import Image
from torch import Tensor

from owd_core.alignment.whitening import Whitening
from owd_core.cache import Arrays
from owd_core.data.records import Scene
from owd_core.features.transforms import scene_embeddings, scene_of, scene_transform, transforms_of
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
    values: Callable[[], Tensor] | None = None  # reads the teacher's value vectors [h, w, d]

    def with_priors(self, prototypes: Tensor, settings: MemorySettings, sought: int | None = None) -> "ImageFeatures":
        """With prototypes [c, d], and the anchors of the first `sought` classes."""
        labels = torch.nonzero(prototypes[:sought].any(1))[:, 0]
        priors = find_priors(self.grid, prototypes[labels], labels, settings.anchors, settings.prompts)
        return replace(self, prototypes=prototypes, priors=priors)


@dataclass(frozen=True)
class FeatureExtractor:
    models: Pretrained
    whitening: Whitening | None  # None: there are no patch features
    memory: MemorySettings

    def extract(self, images: Sequence[Image], describe: bool) -> list[ImageFeatures]:
        """Run the frozen models. The captioner runs only to `describe` the images, for the memory or for names."""
        results = {transform: transform.compute(self.models, images) for transform in transforms_of(self.models)}
        parts, scenes = [*results.values()], [Scene()] * len(images)
        if describe:
            source = scene_transform(self.models)
            scenes = [
                scene_of(self.models, each) for each in results.get(source) or source.compute(self.models, images)
            ]
            parts.append(scene_embeddings(self.models, scenes))
        found = []
        for image, scene, *own in zip(images, scenes, *parts, strict=True):
            arrays = {key: part[key] for part in own for key in part}
            found.append(self.assemble(image.size, image.copy, arrays, scene, arrays.copy))
        return found

    def assemble(
        self,
        size: tuple[int, int],
        pixels: Callable[[], Image],
        arrays: Arrays,
        scene: Scene,
        teacher: Callable[[], Arrays],
    ) -> ImageFeatures:
        """The features of one image, from the arrays of its transforms. The `teacher`'s are read when needed."""
        given = {name: runtime.upload(torch.from_numpy(array)) for name, array in arrays.items() if name != "values"}
        grid = detail = torch.zeros(0, 0, 0, device=runtime.device())
        if self.whitening:
            with runtime.autocast(self.models.backbones.precision):
                grid = self.whitening(given["grid"])
            detail = given["detail"].to(grid.dtype)
        proposals = Proposals(*map(runtime.upload, astuple(Proposals.none())))
        if "boxes" in given:
            count = int((arrays["objectness"] >= 0).sum())
            proposals = Proposals(given["boxes"][:count], given["objectness"][:count])
        context = None
        if "scene" in given:
            context = context_term(given["scene"], given.get("image", 0 * given["scene"]), self.memory).cpu()
        values = cache(lambda: runtime.upload(torch.from_numpy(teacher()["values"]))) if self.models.teaches else None
        prototypes, priors = torch.zeros(0, grid.shape[2], device=grid.device), Priors.none(grid)
        return ImageFeatures(size, pixels, grid, detail, proposals, prototypes, priors, context, scene.names, values)
