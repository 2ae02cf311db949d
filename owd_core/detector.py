"""The one path from photos, or from their stored features, to detections."""

import copy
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

from owd_core.alignment.aligner import Aligner
from owd_core.data.images import read_image
from owd_core.data.records import Detections
from owd_core.detection.classes import ClassVectors
from owd_core.detection.layouts import Layouts
from owd_core.detection.network import Classes, Network, Scored
from owd_core.detection.postprocessing import select
from owd_core.detection.query import Query, QueryBuilder
from owd_core.detection.settings import ClassScoring
from owd_core.detection.zero_shot import blend, embed_candidates, smoothed
from owd_core.errors import OwdError
from owd_core.export.model_folder import ALIGNER, CLASSES, LAYOUTS, MEMORY, NAMES, NETWORK, ModelConfig
from owd_core.features.extractor import FeatureExtractor, ImageFeatures
from owd_core.features.store import GPU_BATCH
from owd_core.memory.entries import Entries
from owd_core.memory.retrieval import Shortlists
from owd_core.params import Params, shipped
from owd_core.pretrained import runtime
from owd_core.pretrained.loading import Pretrained
from owd_core.pretrained.name_bank import NameBank

Input = str | os.PathLike[str] | bytes | Image


@dataclass(eq=False, repr=False)
class Detector:
    """`Detector.load(folder).detect(["street.jpg"], classes=["bicycle", "traffic cone"])`"""

    config: ModelConfig
    models: Pretrained
    network: Network
    aligner: Aligner | None  # None: nothing was trained
    vectors: ClassVectors
    entries: Entries
    layouts: Layouts | None = None

    @staticmethod
    def load(folder: str | os.PathLike[str]) -> "Detector":
        """The model in a folder, as `owd export model` writes it."""
        folder = Path(folder)
        config, aligner = ModelConfig.load(folder), Aligner.load(folder / ALIGNER)
        models, network = Pretrained(config.backbones), Network.build(config.network, aligner.v2l)
        network.load(folder / NETWORK)
        if (folder / NAMES).exists():
            models.bank = NameBank.load(folder / NAMES)
        vectors, entries = ClassVectors.load(folder / CLASSES), Entries.load(folder / MEMORY)
        layouts = Layouts.load(folder / LAYOUTS) if (folder / LAYOUTS).exists() else None
        return Detector(config, models, network, aligner, vectors, entries, layouts)

    @staticmethod
    def pretrained() -> "Detector":
        """A detector of any names that needs no training: the default proposer's boxes, named by the teacher."""
        params = Params.load(shipped("params.yaml")).changed({"precision": runtime.best_precision()})
        config = ModelConfig.of(params, ())
        return Detector._untrained(config, Pretrained(config.backbones))

    def untrained(self) -> "Detector":
        """This model's proposer and teacher alone, which shows what its training data added."""
        return Detector._untrained(self.config, self.models)

    @staticmethod
    def _untrained(config: ModelConfig, models: Pretrained) -> "Detector":
        config, models = config.untrained(), copy.copy(models)
        models.backbones, none = config.backbones, models.bank.vectors[:0]
        vectors = ClassVectors.of(none, none, none[:, 0].long())
        return Detector(config, models, Network.build(config.network, None), None, vectors, Entries.join([]))

    def save(self, folder: Path) -> None:
        assert self.aligner
        self.config.save(folder)
        self.aligner.save(folder / ALIGNER)
        self.network.save(folder / NETWORK)
        self.vectors.save(folder / CLASSES)
        self.entries.save(folder / MEMORY)
        if self.layouts:
            self.layouts.save(folder / LAYOUTS)
        if self.models.teaches:
            self.models.bank.save(folder / NAMES)

    @cached_property
    def extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self.models, self.aligner.whitening if self.aligner else None, self.config.memory)

    @cached_property
    def query(self) -> QueryBuilder:
        v2l = self.aligner.v2l if self.aligner else None
        return QueryBuilder(
            self.config.categories, self.config.zero_shot, self.vectors, self.models, v2l, self.network.competitive
        )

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
        """Detections down to low scores, from an image's features. With no query, it finds its own names."""
        query = query or self.query.open_ended(image)
        return self.select(self.score(image, query, memory), query) if query.names else Detections()

    @torch.no_grad()
    def score(self, image: ImageFeatures, query: Query, memory: bool = True) -> Scored:
        """Every candidate box of an image, with what the network, the teacher and the layouts say of it."""
        vectors, dim = query.vectors, image.grid.shape[2]
        classes, prototypes = Classes(query.phrases, vectors.words), image.prototypes.new_zeros(len(query.rows), dim)
        if memory and image.context is not None and len(self.entries):
            classes = Classes(query.phrases, vectors.words + vectors.imprints, few_shot=vectors.few_shot)
            prototypes = F.pad(self.memory.recall(image.context, dim), (0, 0, 0, 1))[query.rows]
        with runtime.autocast(self.config.backbones.precision):
            scored = self.network.score(image.with_priors(prototypes, self.config.memory, len(query.names)), classes)
        if query.zero_shot and scored.objectness is not None:
            regions = embed_candidates(self.models.teacher, image, scored, self.config.zero_shot)
            scored = replace(scored, teacher=smoothed(query.zero_shot(regions), image, scored, self.config.zero_shot))
        return replace(scored, layouts=self.layouts.odds(image, scored.boxes, query.rows)) if self.layouts else scored

    def select(self, scored: Scored, query: Query, scoring: Sequence[ClassScoring] | None = None) -> Detections:
        """The detections among scored boxes, by the model's own scoring of each kind of class or by another."""
        table = scored.scores.new_tensor([*map(structs.astuple, scoring or self.config.scoring)], dtype=torch.float32)
        teacher_weights, fusion_weights, exponents = table[query.vectors.supervision].T
        scored, asked = blend(scored, teacher_weights * ~query.vectors.unrecognised), slice(len(query.names))
        settings = self.config.network.nms_iou, self.config.postprocessing
        return select(scored, query.names, *settings, fusion_weights[asked], exponents[asked])

    def _checked_query(self, classes: Sequence[str] | None, open_ended: bool) -> Query:
        if open_ended:
            raise OwdError("Open-ended detection finds its own names: ask for it or for classes, not both.")
        names = self.query.names if classes is None else [classes] if isinstance(classes, str) else classes
        if classes is None and not names:
            raise OwdError("This detector has no classes of its own. Name some, or ask for open-ended detection.")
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
