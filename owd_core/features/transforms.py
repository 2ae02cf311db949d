"""What each frozen model makes of a batch of images, as the plain arrays that the cache holds."""

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from PIL.Image import Image

from owd_core.cache import Arrays, pack_json
from owd_core.code import code_digest
from owd_core.data.records import Scene
from owd_core.errors import OwdError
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
    """Always `keep` of them, padded with an objectness of -1, so that photos make one table."""
    assert models.proposer
    padded = []
    for each in models.proposer(images):
        extra = 0, models.backbones.keep - len(each.boxes)
        objectness = np.pad(each.objectness.numpy(), extra, constant_values=-1)
        padded.append({"boxes": np.pad(each.boxes.numpy(), (extra, (0, 0))), "objectness": objectness})
    return padded


def teacher(models: Pretrained, images: Sequence[Image]) -> list[Arrays]:
    return [{"values": values.numpy(), "image": whole.numpy()} for values, whole in models.teacher(images)]


def embeddings(models: Pretrained, images: Sequence[Image]) -> list[Arrays]:
    return [{"image": vector.half().numpy()} for vector in models.embedder.images(images)]


def scenes(models: Pretrained, images: Sequence[Image]) -> list[Arrays]:
    """An answer that was not understood gives no arrays, and so is not kept."""
    return [{} if scene == Scene() else {"json": pack_json(astuple(scene))} for scene in models.captioner(images)]


GRIDS = Transform(grids, ("patches", "cells"))
PROPOSALS = Transform(proposals, ("proposals", "keep"))
TEACHER = Transform(teacher, ("embedder", "teacher_cells"))
EMBEDDINGS = Transform(embeddings, ("embedder",))
SCENES = Transform(scenes, ("caption", "max_names"))


def transforms_of(models: Pretrained) -> list[Transform]:
    """The transforms whose arrays make up an image's features with these models."""
    embedder = [TEACHER] if models.teaches else [EMBEDDINGS] * models.embeds_images
    return [GRIDS] * bool(models.backbones.patches) + [PROPOSALS] * bool(models.backbones.proposals) + embedder


def scene_transform(models: Pretrained) -> Transform:
    """The transform from whose arrays `scene_of` reads a scene."""
    if not models.backbones.caption and not models.teaches:
        raise OwdError(
            f"caption.model is null, which needs a SigLIP teacher, and {models.backbones.embedder} with "
            f"embedder.cells={models.backbones.teacher_cells} is none. Name a captioner, such as microsoft/resnet-50."
        )
    return SCENES if models.backbones.caption else TEACHER


def scene_of(models: Pretrained, arrays: Arrays) -> Scene:
    """The captioner's answer; or the teacher's picks for the whole image and for windows over it."""
    if "json" in arrays:
        label, caption, names = json.loads(arrays["json"].tobytes())
        return Scene(label, caption, tuple(names))
    if "values" not in arrays:
        return Scene()
    import torch

    from owd_core.features.teaching import embed_boxes, windows
    from owd_core.pretrained.runtime import upload

    values, whole = (upload(torch.from_numpy(arrays[name])) for name in ("values", "image"))
    regions = embed_boxes(models.teacher, values, (1, 1), windows(1, 1, values.device))
    return Scene(models.bank.place(whole), names=models.bank.likeliest(regions, models.backbones.max_names))


def scene_embeddings(models: Pretrained, described: Sequence[Scene]) -> list[Arrays]:
    """E_text of each scene's label, and zeros where it has none."""
    labels = sorted({scene.label for scene in described})
    if not labels:
        return []
    if models.backbones.caption:
        texts = models.embedder.texts(labels)
    else:  # a model folder holds these, so detecting needs no text model
        texts = models.bank.place_vectors[[*map(models.bank.places.index, labels)]].cpu()
    vectors = dict(zip(labels, texts.half().numpy(), strict=True))
    return [{"scene": vectors[scene.label] * bool(scene.label)} for scene in described]
