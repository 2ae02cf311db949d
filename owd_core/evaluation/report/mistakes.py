"""The worst misses and false alarms at IoU 0.5, each with its likely cause."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from owd_core.data.boxes import iou
from owd_core.data.records import Detections, Photo
from owd_core.evaluation.columns import GroundTruth, Indices, Reals
from owd_core.evaluation.matches import Matches

SHOWN, PER_CLASS = 12, 2
SAME_OBJECT, NEARBY = 0.5, 0.1  # IoU


@dataclass(frozen=True)
class Mistake:
    sha: str
    label: str
    cause: str
    true_box: list[float] | None  # xyxy
    detected_box: list[float] | None
    score: float | None = None  # a false alarm's


def misses(
    truth: GroundTruth,
    matches: Matches,
    detections: Mapping[str, Detections],
    photos: Mapping[str, Photo],
    threshold: float,
) -> list[Mistake]:
    """True boxes with no hit at the threshold, those that fill most of their photo first."""
    score = np.append(matches.found.score, -np.inf)[matches.finder]
    pixels = np.array([photos[sha].width * photos[sha].height for sha in truth.images])
    rows = np.flatnonzero((score < threshold) & ~truth.crowd)
    rows = rows[np.argsort(-truth.xywh[rows, 2:].prod(axis=1) / pixels[truth.image[rows]], kind="stable")]
    mistakes = []
    for row in _varied(rows, truth.image, truth.label):
        sha, name = truth.images[truth.image[row]], truth.categories[truth.label[row]].name
        found = detections.get(sha, Detections())
        overlap = iou(np.array(_xyxy(truth.xywh[row])), found.boxes) * (found.scores >= threshold)
        own = np.array([label == name for label in found.labels], bool)
        box = None
        if (other := _closest(overlap * ~own, SAME_OBJECT)) is not None:
            cause, box = f"Taken for {found.labels[other]}.", found.boxes[other].tolist()
        elif np.isfinite(score[row]):
            cause = f"Found, but scored only {score[row]:.2f}."
            box = _xyxy(matches.found.xywh[matches.finder[row]])
        elif (other := _closest(overlap * own, NEARBY)) is not None:
            fault = "fits badly" if overlap[other] < SAME_OBJECT else "went to its neighbour"
            cause, box = f"The nearest box {fault}.", found.boxes[other].tolist()
        else:
            cause = "Nothing was detected here."
        mistakes.append(Mistake(sha, name, cause, _xyxy(truth.xywh[row]), box))
    return mistakes


def false_alarms(truth: GroundTruth, matches: Matches, threshold: float) -> list[Mistake]:
    """Detections that the protocol counts as wrong, the most confident first."""
    found = matches.found
    rows = np.flatnonzero(~matches.hit[:, 0] & ~matches.ignored[:, 0] & (found.score >= threshold))
    mistakes = []
    for row in _varied(rows[np.argsort(-found.score[rows], kind="stable")], found.image, found.label):
        here = truth.take((truth.image == found.image[row]) & ~truth.crowd)
        corners = np.array([_xyxy(box) for box in (found.xywh[row], *here.xywh)])
        overlap, own = iou(corners[0], corners[1:]), here.label == found.label[row]
        if (other := _closest(overlap * own, SAME_OBJECT)) is not None:
            cause = "A second box on an object already found."
        elif (other := _closest(overlap, SAME_OBJECT)) is not None:
            cause = f"Labelled as {truth.categories[here.label[other]].name}."
        elif (other := _closest(overlap * own, NEARBY)) is not None:
            cause = "The right class, but the box fits badly."
        else:
            cause = "Nothing is labelled here."
        sha, name = truth.images[found.image[row]], truth.categories[found.label[row]].name
        box = None if other is None else _xyxy(here.xywh[other])
        mistakes.append(Mistake(sha, name, cause, box, _xyxy(found.xywh[row]), float(found.score[row])))
    return mistakes


def _varied(rows: Indices, image: Indices, label: Indices) -> list[int]:
    """The first rows, one per photo, with a class's third and later ones after those of other classes."""
    rows = rows[np.sort(np.unique(image[rows], return_index=True)[1])]
    seen: Counter[int] = Counter()
    turns = []
    for row in rows:
        turns.append(seen[label[row]] // PER_CLASS)
        seen[label[row]] += 1
    return [int(rows[index]) for index in np.argsort(turns, kind="stable")[:SHOWN]]


def _closest(overlap: np.ndarray, least: float) -> int | None:
    return int(overlap.argmax()) if overlap.max(initial=0) >= least else None


def _xyxy(xywh: Reals) -> list[float]:
    x, y, width, height = xywh.tolist()
    return [x, y, x + width, y + height]
