"""The model, as users call it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import torch
from PIL.Image import Image
from torch import Tensor

from owd_core.data.images import read_image
from owd_core.data.records import Detections, Scene
from owd_core.detection.search import Query, Searcher
from owd_core.detection.viewing import make_view
from owd_core.errors import OwdError
from owd_core.features.store import GPU_BATCH
from owd_core.memory.entries import context_term
from owd_core.pretrained import runtime
from owd_core.pretrained.roles import Proposals

Input = str | os.PathLike[str] | bytes | Image


class Detector:
    """`Detector.load(folder).detect(["street.jpg"], classes=["bicycle", "traffic cone"])`"""

    def __init__(self, searcher: Searcher) -> None:
        self._searcher = searcher
        self.categories, self.threshold = searcher.manifest.categories, searcher.manifest.threshold

    @staticmethod
    def load(folder: str | os.PathLike[str]) -> "Detector":
        return Detector(Searcher(Path(folder)))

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
        query = None if open_ended and classes is None else self._query(classes, open_ended)
        threshold = self.threshold if threshold is None else threshold
        pictures = _read([images] if isinstance(images, str | os.PathLike | bytes | Image) else images, on_error)
        while batch := list(islice(pictures, GPU_BATCH if runtime.device().type == "cuda" else 1)):
            for picture, found in zip(batch, self._detect(batch, query), strict=True):
                count = int((found.scores >= threshold).sum())
                yield (picture.size, Detections(found.boxes[:count], found.scores[:count], found.labels[:count]))

    def _query(self, classes: Sequence[str] | None, open_ended: bool) -> Query:
        if open_ended:
            raise OwdError("Open-ended detection finds its own names: ask for it or for classes, not both.")
        names = self._searcher.names if classes is None else [classes] if isinstance(classes, str) else classes
        if not names or not all(name.strip() for name in names):
            raise OwdError("Name at least one class, and no empty one, or ask for open-ended detection.")
        return self._searcher.query(names)

    def _detect(self, images: list[Image], query: Query | None) -> Iterator[Detections]:
        searcher = self._searcher
        models, remembers = searcher.models, bool(len(searcher.memory.known))
        scenes = models.captioner(images) if remembers or query is None else [Scene()] * len(images)
        proposals = models.proposer(images) if models.proposer else [Proposals.none()] * len(images)
        for image, patches, boxes, scene in zip(images, models.patches(images), proposals, scenes, strict=True):
            with runtime.autocast(searcher.params.precision):
                view = make_view(image.size, image.copy, patches, boxes, searcher.aligner.whitening)
            context = self._context(image, scene) if remembers else None
            yield searcher.find(view, query or searcher.query(scene.names), context)

    def _context(self, image: Image, scene: Scene) -> Tensor:
        embedder = self._searcher.models.embedder
        text = embedder.texts([scene.label])[0] if scene.label else torch.zeros(embedder.dim)
        return context_term(text.half(), embedder.images([image])[0].half(), self._searcher.params.memory)


def _read(images: Iterable[Input], on_error: Callable[[Input, OwdError], None] | None) -> Iterator[Image]:
    for image in images:
        try:
            yield read_image(image if isinstance(image, bytes | Image) else Path(image))
        except OwdError as error:
            if on_error is None:
                raise
            on_error(image, error)
