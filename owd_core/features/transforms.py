"""What each frozen model makes of a batch of images, as the plain arrays that the cache holds."""

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

from PIL.Image import Image

from owd_core.cache import Arrays, pack_json
from owd_core.code import code_digest
from owd_core.data.records import Scene
from owd_core.pretrained.loading import Backbones, Pretrained


@dataclass(frozen=True)
class Transform:
    """One kind of per-image result."""

    compute: Callable[[Pretrained, Sequence[Image]], list[Arrays]]
    settings: tuple[str, ...]  # the fields of `Backbones` that shape it

    def key(self, backbones: Backbones) -> list[object]:
        """All that shapes the result besides the image: its code, its settings and the precision."""
        code = code_digest(self.compute.__module__, self.compute.__name__)
        return [code, backbones.precision, *(getattr(backbones, name) for name in self.settings)]


def grids(models: Pretrained, images: Sequence[Image]) -> list[Arrays]:
    return [{"grid": each.grid.numpy(), "detail": each.detail.numpy()} for each in models.patch_encoder(images)]


def proposals(models: Pretrained, images: Sequence[Image]) -> list[Arrays]:
    assert models.proposer
    return [{"boxes": each.boxes.numpy(), "objectness": each.objectness.numpy()} for each in models.proposer(images)]


def embeddings(models: Pretrained, images: Sequence[Image]) -> list[Arrays]:
    return [{"image": vector.half().numpy()} for vector in models.embedder.images(images)]


def scenes(models: Pretrained, images: Sequence[Image]) -> list[Arrays]:
    return [{"json": pack_json(astuple(scene))} for scene in models.captioner(images)]


def unpack_scene(arrays: Arrays) -> Scene:
    label, caption, names = json.loads(arrays["json"].tobytes())
    return Scene(label, caption, tuple(names))


GRIDS = Transform(grids, ("patches", "cells"))
PROPOSALS = Transform(proposals, ("proposals", "keep"))
EMBEDDINGS = Transform(embeddings, ("embedder",))
SCENES = Transform(scenes, ("caption", "max_names"))


def small_transforms(models: Pretrained) -> list[Transform]:
    """The transforms besides the grids that these models have. Their results are small enough to version."""
    return [PROPOSALS] * bool(models.backbones.proposals) + [EMBEDDINGS] * models.embeds_images


def scene_embeddings(models: Pretrained, described: Sequence[Scene]) -> list[Arrays]:
    """E_text of each scene's label, and zeros where it has none."""
    labels = sorted({scene.label for scene in described})
    vectors = dict(zip(labels, models.embedder.texts(labels).half().numpy(), strict=True)) if labels else {}
    return [{"scene": vectors[scene.label] * bool(scene.label)} for scene in described]
