"""Score thresholds, chosen on photos whose true boxes are known."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import torch

from owd_core.boxes import area, intersection, iou
from owd_core.data.records import Detections, Sample

MATCH_IOU = 0.5
MIN_SUPPORT = 10  # fewer boxes than this say too little of a precision


def judge(found: Detections, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Which boxes, best first, hit a true one; and which can be judged, their class being boxed in full."""
    boxes, truth = torch.tensor(found.boxes)[:, None], torch.tensor(sample.boxes)
    same = np.array(found.labels, str)[:, None] == np.array(sample.labels, str)
    crowd = np.array(sample.crowd or [False] * len(truth), bool)
    overlaps = iou(boxes, truth).numpy() * (same & ~crowd)
    hits = np.zeros(len(boxes), bool)
    for index in np.nonzero((overlaps >= MATCH_IOU).any(1))[0]:
        if overlaps[index].max() >= MATCH_IOU:
            hits[index] = True
            overlaps[:, overlaps[index].argmax()] = 0
    in_crowd = ((intersection(boxes, truth) / area(boxes)).numpy() * (same & crowd) > MATCH_IOU).any(1)
    known = np.array([label in sample.exhaustive for label in found.labels], bool)
    return hits, known & (hits | ~in_crowd)


@dataclass(frozen=True)
class Curve:
    """Precision and recall of the boxes that score at least each of `scores`, which descend."""

    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @staticmethod
    def of(results: Iterable[tuple[Detections, Sample]]) -> "Curve":
        scores, hits, objects = [np.zeros(0)], [np.zeros(0, bool)], 0
        for found, sample in results:
            hit, judged = judge(found, sample)
            scores.append(found.scores[judged])
            hits.append(hit[judged])
            truth = zip_longest(sample.labels, sample.crowd)
            objects += sum(label in sample.exhaustive and not crowd for label, crowd in truth)
        order = np.argsort(-np.concatenate(scores), kind="stable")
        right = np.concatenate(hits)[order].cumsum()
        return Curve(np.concatenate(scores)[order], right / np.arange(1, len(right) + 1), right / max(1, objects))

    def at(self, threshold: float) -> tuple[float | None, float | None]:
        last = int((self.scores >= threshold).sum()) - 1
        return (float(self.precision[last]), float(self.recall[last])) if last >= 0 else (None, None)

    def lowest_reaching(self, precision: float) -> float | None:
        reached = np.nonzero(self.precision[MIN_SUPPORT - 1 :] >= precision)[0]
        return float(self.scores[reached[-1] + MIN_SUPPORT - 1]) if len(reached) else None

    def best_f1(self) -> float | None:
        """Halfway to the next score down: other photos' hits will not stop just where these do."""
        if len(self.scores) < MIN_SUPPORT or not self.recall[-1]:
            return None
        best = int((self.precision * self.recall / (self.precision + self.recall + 1e-12)).argmax())
        return float(self.scores[best : best + 2].mean())
