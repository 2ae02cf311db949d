"""Every miss and false alarm at IoU 0.5 and the model's threshold, each with its cause.

A false alarm is explained by the true boxes that it overlaps, and a miss by the false alarms so explained. A right
detection of another object is therefore never blamed for a miss.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pycocotools import mask

from owd_core.evaluation.columns import GroundTruth, Indices, Reals
from owd_core.evaluation.matches import Matches

Box = tuple[float, float, float, float]  # xyxy
Cause = Literal["low_score", "confused", "loose", "merged", "not_found", "duplicate", "background"]

SAME_OBJECT, NEARBY = 0.5, 0.1  # IoU


@dataclass(frozen=True, slots=True)
class Mistake:
    sha: str
    label: str
    cause: Cause
    true_box: Box | None
    detected_box: Box | None
    score: float | None  # the best that this object or box got as `label`
    other: str | None = None  # the class that it was confused with


@dataclass(frozen=True)
class Mistakes:
    misses: list[Mistake]
    false_alarms: list[Mistake]


def find_mistakes(truth: GroundTruth, matches: Matches, threshold: float) -> Mistakes:
    found, mistakes = matches.found, Mistakes([], [])
    names = [category.name for category in truth.categories]
    counted = np.flatnonzero((found.score >= threshold) & ~matches.ignored[:, 0])
    counted = counted[np.argsort(-found.score[counted], kind="stable")]
    per_photo = zip(
        truth.images,
        _by_photo(np.flatnonzero(~truth.crowd), truth.image, len(truth.images)),
        _by_photo(counted, found.image, len(truth.images)),
        strict=True,
    )
    for sha, objects, detections in per_photo:
        overlap = _iou(found.xywh[detections], truth.xywh[objects])  # [detections, objects]
        own = found.label[detections, None] == truth.label[objects]
        blamed: dict[tuple[int | None, Cause], int] = {}  # the most confident false alarm on each object, by cause
        for index in np.flatnonzero(~matches.hit[detections, 0]):
            row, (cause, nearest) = detections[index], _explain(overlap[index], own[index])
            blamed.setdefault((nearest, cause), row)
            true_box = None if nearest is None else _xyxy(truth.xywh[objects[nearest]])
            other = names[truth.label[objects[nearest]]] if cause == "confused" else None
            name, score = names[found.label[row]], float(found.score[row])
            mistakes.false_alarms.append(Mistake(sha, name, cause, true_box, _xyxy(found.xywh[row]), score, other))
        for column, finder in enumerate(matches.finder[objects]):
            low_score = float(found.score[finder]) if finder >= 0 else None
            if low_score is not None and low_score >= threshold:
                continue
            covering = detections[own[:, column] & (overlap[:, column] >= SAME_OBJECT)]
            suspects: dict[Cause, int | None] = {
                "confused": blamed.get((column, "confused")),
                "low_score": finder if finder >= 0 else None,
                "merged": next(iter(covering), None),
                "loose": blamed.get((column, "loose")),
            }
            cause = next((cause for cause, row in suspects.items() if row is not None), "not_found")
            box = None if (row := suspects.get(cause)) is None else _xyxy(found.xywh[row])
            other = names[found.label[row]] if cause == "confused" else None
            name, true_box = names[truth.label[objects[column]]], _xyxy(truth.xywh[objects[column]])
            mistakes.misses.append(Mistake(sha, name, cause, true_box, box, low_score, other))
    return mistakes


def _explain(overlap: Reals, own: np.ndarray) -> tuple[Cause, int | None]:
    """A false alarm's cause and the object concerned, from its IoU with each object and which are of its class."""
    same, different = overlap * own, overlap * ~own
    if same.max(initial=0) >= SAME_OBJECT:
        return "duplicate", int(same.argmax())
    # A loose box of a rider also covers the horse, so the other class must fit far better.
    if different.max(initial=0) >= max(SAME_OBJECT, 2 * same.max(initial=0)):
        return "confused", int(different.argmax())
    return ("loose", int(same.argmax())) if same.max(initial=0) >= NEARBY else ("background", None)


def _by_photo(rows: Indices, image: Indices, photos: int) -> Iterator[Indices]:
    """The rows of each photo in turn, in the order given."""
    rows = rows[np.argsort(image[rows], kind="stable")]
    starts = np.searchsorted(image[rows], np.arange(photos + 1))
    return (rows[starts[number] : starts[number + 1]] for number in range(photos))


def _iou(first: Reals, second: Reals) -> Reals:
    return np.reshape(mask.iou(first, second, [False] * len(second)), (len(first), len(second)))


def _xyxy(xywh: Reals) -> Box:
    x, y, width, height = xywh.tolist()
    return x, y, x + width, y + height
