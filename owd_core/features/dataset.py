"""A role's photos together with their stored features, by row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from owd_core.boxes import cells_per_pixel
from owd_core.cache import Arrays
from owd_core.data.records import Dataset, Sample, Scene
from owd_core.features.embeddings import Embeddings
from owd_core.features.extractor import FeatureExtractor, ImageFeatures
from owd_core.features.store import FeatureStore
from owd_core.features.transforms import GRIDS, TEACHER
from owd_core.memory.entries import Entries, make_keys, make_values, photo_id
from owd_core.pretrained import runtime


@dataclass(frozen=True)
class StoredFeatures:
    dataset: Dataset
    scenes: Mapping[str, Scene]
    embeddings: Embeddings
    store: FeatureStore

    def captions(self, sample: Sample) -> tuple[str, ...]:
        """The users' captions of a photo, and the captioner's."""
        generated = self.scenes[sample.photo.sha].caption
        return (*sample.captions, generated) if generated else sample.captions

    def read(self, row: int, only: str | None = None) -> Arrays | None:
        """A photo's grids, if the cache has them. It runs no model, so any thread may call it."""
        return self.store.namespace(GRIDS).get(self.dataset.samples[row].photo.sha, only)

    def grid(self, row: int, read: Arrays | None = None) -> Tensor:
        """A photo's patch features [h, w, d], before whitening. `read` is what `read` gave for it."""
        return torch.from_numpy((read or self.store.get(GRIDS, self.dataset.samples[row].photo, "grid"))["grid"])

    def features(self, row: int, extractor: FeatureExtractor, read: Arrays | None = None) -> ImageFeatures:
        photo = self.dataset.samples[row].photo
        arrays = (read or self.store.get(GRIDS, photo)) | self.embeddings[row]
        size, pixels = (photo.width, photo.height), partial(self.store.image, photo)
        return extractor.assemble(size, pixels, arrays, self.scenes[photo.sha], partial(self.store.get, TEACHER, photo))

    def entries(
        self, objects: Iterable[tuple[int, Tensor, Tensor]], phrases: Tensor, extractor: FeatureExtractor
    ) -> Entries:
        """Memory entries of each photo's row, boxes [n, 4] and labels [n], which are rows of `phrases`."""
        parts = []
        for row, boxes, labels in objects:
            if len(labels):
                image, labels = self.features(row, extractor), labels.cpu()
                assert image.context is not None
                values = make_values(image.grid, runtime.upload(boxes) * cells_per_pixel(image.size, image.grid))
                keys = make_keys(phrases[labels], image.context, extractor.memory)
                photo = torch.full_like(labels, photo_id(self.dataset.samples[row].photo.sha))
                parts.append(Entries(keys.half(), values.half().cpu(), labels, photo))
        return Entries.join(parts)
