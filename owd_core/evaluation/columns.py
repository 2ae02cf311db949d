"""Ground truth and predictions as columns, with images and classes numbered from 0.

The users' own ids stop here, so string ids and an annotation id of 0 never reach an evaluator. Boxes are
COCO's `xywh`, in double precision, as the evaluators take them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from owd_core.data.records import Category, Dataset, Detections, Floats

Indices = NDArray[np.int64]
Reals = NDArray[np.float64]
Flags = NDArray[np.bool_]

UNKNOWN = -1
"""The label of a detection whose class the truth does not have."""


def id_order(image_id: int | float | str | None) -> tuple[bool, int | float | str]:
    """The evaluators break tied scores by image id, so images are numbered in this order."""
    return (True, image_id) if isinstance(image_id, str) else (False, image_id or 0)


@dataclass(frozen=True)
class GroundTruth:
    images: tuple[str, ...]  # each one's sha, or its name in a file
    categories: tuple[Category, ...]
    exhaustive: Flags  # [images, classes] every instance has a box, if there is any
    image: Indices  # [n]
    label: Indices  # [n]
    xywh: Reals  # [n, 4]
    area: Reals  # [n]
    crowd: Flags  # [n]

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        samples = sorted(dataset.samples, key=lambda sample: id_order(sample.photo.id))
        number = {category.name: index for index, category in enumerate(dataset.categories)}
        rows = {names: [name in names for name in number] for names in {sample.exhaustive for sample in samples}}
        exhaustive = np.zeros((len(samples), len(number)), bool)
        for index, sample in enumerate(samples):
            exhaustive[index] = rows[sample.exhaustive]
        return cls(
            images=tuple(sample.photo.sha for sample in samples),
            categories=dataset.categories,
            exhaustive=exhaustive,
            image=_owners([sample.labels for sample in samples]),
            label=np.array([number[name] for sample in samples for name in sample.labels], np.int64),
            xywh=_xywh([sample.boxes for sample in samples]),
            area=np.array([area for sample in samples for area in sample.areas], np.float64),
            crowd=np.array([crowd for sample in samples for crowd in sample.crowd], bool),
        )

    @property
    def boxed(self) -> Flags:  # [images, classes]
        boxed = np.zeros_like(self.exhaustive)
        boxed[self.image, self.label] = True
        return boxed

    @property
    def federated(self) -> bool:
        """Whether some class that can be scored is not fully labelled in some image."""
        return not self.exhaustive[:, self.box_counts > 0].all()

    @property
    def box_counts(self) -> Indices:  # [classes]
        return np.bincount(self.label[~self.crowd], minlength=len(self.categories))

    def photos_with(self, labels: Indices | int) -> int:
        return len(np.unique(self.image[np.isin(self.label, labels) & ~self.crowd]))

    def take(self, rows: Flags) -> Self:
        columns = ("image", "label", "xywh", "area", "crowd")
        return replace(self, **{column: getattr(self, column)[rows] for column in columns})

    def without_crowds(self) -> Self:
        """A crowd in LVIS's terms: its class is not fully labelled in that image."""
        exhaustive = self.exhaustive.copy()
        exhaustive[self.image[self.crowd], self.label[self.crowd]] = False
        return replace(self.take(~self.crowd), exhaustive=exhaustive)


@dataclass(frozen=True)
class Predictions:
    image: Indices  # [n]
    label: Indices  # [n]
    xywh: Reals  # [n, 4]
    score: Reals  # [n]

    @classmethod
    def of(cls, detections: Mapping[str, Detections], truth: GroundTruth) -> Self:
        number = {category.name: index for index, category in enumerate(truth.categories)}
        found = [detections.get(sha, Detections()) for sha in truth.images]
        return cls(
            image=_owners([each.labels for each in found]),
            label=np.array([number.get(name, UNKNOWN) for each in found for name in each.labels], np.int64),
            xywh=_xywh([each.boxes for each in found]),
            score=np.concatenate([np.zeros(0), *(each.scores for each in found)]),
        )

    def take(self, rows: Flags | Indices) -> Self:
        if rows.dtype == bool and rows.all():
            return self
        return type(self)(self.image[rows], self.label[rows], self.xywh[rows], self.score[rows])

    def best(self, limit: int, per: Indices) -> Self:
        """The `limit` highest scores for each value of `per`, in their original order."""
        if np.unique(per, return_counts=True)[1].max(initial=0) <= limit:
            return self
        order = np.lexsort((-self.score, per))
        rank = np.arange(len(order)) - np.searchsorted(per[order], per[order])
        return self.take(np.sort(order[rank < limit]))


def classes_between(truth: GroundTruth, found: Predictions, start: int, end: int) -> tuple[GroundTruth, Predictions]:
    """The true boxes and the detections of a range of classes, which are numbered from 0 again."""
    truth = truth.take((truth.label >= start) & (truth.label < end))
    found = found.take((found.label >= start) & (found.label < end))
    narrowed = replace(truth, categories=truth.categories[start:end], exhaustive=truth.exhaustive[:, start:end])
    return replace(narrowed, label=truth.label - start), replace(found, label=found.label - start)


def _owners(labels_by_image: Sequence[Sequence[str]]) -> Indices:
    counts = np.array([len(labels) for labels in labels_by_image], np.int64)
    return np.repeat(np.arange(len(counts)), counts)


def _xywh(boxes_by_image: Sequence[Floats]) -> Reals:
    boxes: Reals = np.concatenate([np.zeros((0, 4)), *boxes_by_image])
    boxes[:, 2:] -= boxes[:, :2]
    return boxes
