"""The one path from photos, or from their stored features, to detections."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import torch
import torch.nn.functional as F
from msgspec import structs
from PIL.Image import Image
from torch import Tensor

from owd_core.alignment.aligner import Aligner
from owd_core.data.images import read_image
from owd_core.data.records import Detections
from owd_core.detection.classes import ClassVectors
from owd_core.detection.network import Network, Scored
from owd_core.detection.postprocessing import select
from owd_core.detection.query import Query, QueryBuilder
from owd_core.errors import OwdError
from owd_core.export.model_folder import ALIGNER, CLASSES, MEMORY, NETWORK, ModelConfig
from owd_core.features.extractor import FeatureExtractor, ImageFeatures
from owd_core.features.store import GPU_BATCH
from owd_core.memory.entries import Entries
from owd_core.memory.retrieval import Shortlists
from owd_core.pretrained import runtime
from owd_core.pretrained.loading import Pretrained

Input = str | os.PathLike[str] | bytes | Image


@dataclass(eq=False, repr=False)
class Detector:
    """`Detector.load(folder).detect(["street.jpg"], classes=["bicycle", "traffic cone"])`"""

    config: ModelConfig
    aligner: Aligner
    network: Network
    vectors: ClassVectors
    entries: Entries

    @staticmethod
    def load(folder: str | os.PathLike[str]) -> "Detector":
        folder = Path(folder)
        config, aligner = ModelConfig.load(folder), Aligner.load(folder / ALIGNER)
        network = Network.build(config.network, aligner.v2l)
        network.load(folder / NETWORK)
        return Detector(config, aligner, network, ClassVectors.load(folder / CLASSES), Entries.load(folder / MEMORY))

    def save(self, folder: Path) -> None:
        self.config.save(folder)
        self.aligner.save(folder / ALIGNER)
        self.network.save(folder / NETWORK)
        self.vectors.save(folder / CLASSES)
        self.entries.save(folder / MEMORY)

    @cached_property
    def extractor(self) -> FeatureExtractor:
        return FeatureExtractor(Pretrained(self.config.backbones), self.aligner.whitening, self.config.memory)

    @cached_property
    def query(self) -> QueryBuilder:
        def embed(phrases: list[str]) -> Tensor:
            return self.aligner.v2l.words(self.extractor.models.words.names(phrases))

        return QueryBuilder(self.config.categories, self.vectors.words, embed, self.network.competitive)

    @cached_property
    def memory(self) -> Shortlists:
        return Shortlists(self.entries, self.vectors.phrases, self.config.memory)

    def detect(
        self,
        images: Input | Iterable[Input],
        classes: Sequence[str] | None = None,
        open_ended: bool = False,
        threshold: float | None = None,
    ) -> list[Detections]:
        """What each image holds, in pixels of the upright image.

        `classes` may be any names, and defaults to the model's own; `open_ended` takes them from the
        captioner instead. `threshold` defaults to the one chosen on held-back training photos.
        """
        return [found for _, found in self.stream(images, classes, open_ended, threshold)]

    def stream(
        self,
        images: Input | Iterable[Input],
        classes: Sequence[str] | None = None,
        open_ended: bool = False,
        threshold: float | None = None,
        on_error: Callable[[Input, OwdError], None] | None = None,
    ) -> Iterator[tuple[tuple[int, int], Detections]]:
        """As `detect`, an image at a time, with its size. Given `on_error`, unreadable images are skipped."""
        query = None if open_ended and classes is None else self._checked_query(classes, open_ended)
        threshold = self.config.threshold if threshold is None else threshold
        pictures = _read([images] if isinstance(images, str | os.PathLike | bytes | Image) else images, on_error)
        while batch := list(islice(pictures, GPU_BATCH if runtime.device().type == "cuda" else 1)):
            for image in self.extractor.extract(batch, describe=query is None or bool(len(self.entries))):
                found = self.predict(image, query)
                count = int((found.scores >= threshold).sum())
                yield image.size, Detections(found.boxes[:count], found.scores[:count], found.labels[:count])

    def predict(self, image: ImageFeatures, query: Query | None, memory: bool = True) -> Detections:
        """Detections down to low scores, from an image's features. With no query, of the captioner's names."""
        query = query or self.query(image.names)
        return self.select(self.score(image, query, memory), query) if query.names else Detections()

    @torch.no_grad()
    def score(self, image: ImageFeatures, query: Query, memory: bool = True) -> Scored:
        """Every candidate box of an image, with its score for every class of the query."""
        classes, dim = query.classes, image.grid.shape[2]
        prototypes = image.prototypes.new_zeros(len(query.rows), dim)
        if memory and image.context is not None:
            imprints = F.pad(self.vectors.imprints, (0, 0, 0, 1))[query.rows]
            few_shot = F.pad(self.vectors.few_shot, (0, 1))[query.rows]
            classes = replace(classes, words=classes.words + imprints, few_shot=few_shot)
            prototypes = F.pad(self.memory.recall(image.context, dim), (0, 0, 0, 1))[query.rows]
        with runtime.autocast(self.config.backbones.precision):
            return self.network.score(image.with_priors(prototypes, self.config.memory, len(query.names)), classes)

    def select(self, scored: Scored, query: Query, fusion_weight: float | None = None) -> Detections:
        settings = self.config.postprocessing
        if fusion_weight is not None:
            settings = structs.replace(settings, fusion_weight=fusion_weight)
        return select(scored, query.names, self.config.network.nms_iou, settings)

    def _checked_query(self, classes: Sequence[str] | None, open_ended: bool) -> Query:
        if open_ended:
            raise OwdError("Open-ended detection finds its own names: ask for it or for classes, not both.")
        names = self.query.names if classes is None else [classes] if isinstance(classes, str) else classes
        if not names or not all(name.strip() for name in names):
            raise OwdError("Name at least one class, and no empty one, or ask for open-ended detection.")
        return self.query(names)


def _read(images: Iterable[Input], on_error: Callable[[Input, OwdError], None] | None) -> Iterator[Image]:
    for image in images:
        try:
            yield read_image(image if isinstance(image, bytes | Image) else Path(image))
        except OwdError as error:
            if on_error is None:
                raise
            on_error(image, error)
