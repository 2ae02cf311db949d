"""A role's photos, together with what `caption` and `embed` made of them."""

from collections.abc import Iterable
from functools import cached_property, partial

import torch
from torch import Tensor

from owd_core.alignment.aligner import Aligner
from owd_core.boxes import cells_per_pixel
from owd_core.data.records import Sample, Scene
from owd_core.detection.network import ImageFeatures
from owd_core.detection.viewing import make_view
from owd_core.export.model_folder import ALIGNER
from owd_core.features.embeddings import Embeddings
from owd_core.features.store import Photos
from owd_core.memory.entries import Entries, make_keys, make_values, photo_id
from owd_core.pretrained import runtime
from owd_core.stages.context import Context


class Collection:
    def __init__(self, context: Context, role: str = "training") -> None:
        runtime.reuse_freed_memory()
        self._context, self.role, self.params = context, role, context.params
        self.dataset = context.dataset(role)
        self.samples, self.categories = self.dataset.samples, self.dataset.categories
        self.photos = Photos(context.root, context.params, context.progress)
        self.embeddings = Embeddings(context.output_of("embed", role))

    @cached_property
    def aligner(self) -> Aligner:
        return Aligner.load(self._context.output_of("align") / ALIGNER)

    @cached_property
    def scenes(self) -> dict[str, Scene]:
        return self._context.scenes(self.role)

    def captions(self, sample: Sample) -> tuple[str, ...]:
        """The users' captions and the captioner's."""
        generated = self.scenes[sample.photo.sha].caption
        return (*sample.captions, generated) if generated else sample.captions

    def view(self, row: int) -> ImageFeatures:
        photo = self.samples[row].photo
        patches, image = self.photos.patches(photo), partial(self.photos.image, photo)
        with runtime.autocast(self.params.precision):
            size = photo.width, photo.height
            return make_view(size, image, patches, self.embeddings.proposals(row), self.aligner.whitening)

    def context(self, row: int) -> Tensor:
        return self.embeddings.context(row, self.params.memory)

    def entries(self, objects: Iterable[tuple[int, Tensor, Tensor]], phrases: Tensor) -> Entries:
        """Memory entries of each photo's row, boxes [n, 4] and labels [n], which are rows of `phrases`."""
        parts = []
        for row, boxes, labels in objects:
            if len(labels):
                view, labels = self.view(row), labels.cpu()
                values = make_values(view.grid, runtime.upload(boxes) * cells_per_pixel(view.size, view.grid))
                keys = make_keys(phrases[labels], self.context(row), self.params.memory)
                photo = torch.full_like(labels, photo_id(self.samples[row].photo.sha))
                parts.append(Entries(keys.half(), values.half().cpu(), labels, photo))
        return Entries.join(parts)
