"""Score thresholds, chosen on photos whose true boxes are known."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from owd_core.data.records import Category, Dataset, Detections, Sample
from owd_core.evaluation.columns import UNKNOWN, GroundTruth, Predictions
from owd_core.evaluation.matches import match_all

MATCH_IOU = 0.5  # the evaluator's lowest
MIN_SUPPORT = 10  # fewer boxes than this say too little of a precision


@dataclass(frozen=True)
class Curve:
    """Precision and recall of the boxes that score at least each of `scores`, which descend."""

    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @staticmethod
    def of(results: Iterable[tuple[Detections, Sample]]) -> "Curve":
        """A box counts only where its class is fully boxed, and not on a crowd."""
        samples, detections = [], {}
        for number, (boxes, sample) in enumerate(results):
            samples.append(replace(sample, photo=replace(sample.photo, sha=str(number), id=number)))
            detections[str(number)] = boxes
        names = {name for sample in samples for name in sample.labels}.union(*{one.exhaustive for one in samples})
        truth = GroundTruth.of(Dataset(tuple(samples), tuple(map(Category, names))))
        found = Predictions.of(detections, truth)
        found = found.take(found.label != UNKNOWN)
        found = found.take(truth.exhaustive[found.image, found.label])
        matches = match_all(truth, found, "coco", ious=1)
        order = np.argsort(-found.score, kind="stable")
        order = order[~matches.ignored[order, 0]]
        right = matches.hit[order, 0].cumsum()
        objects = (truth.exhaustive[truth.image, truth.label] & ~truth.crowd).sum()
        return Curve(found.score[order], right / np.arange(1, len(right) + 1), right / max(1, objects))

    def at(self, threshold: float) -> tuple[float | None, float | None]:
        last = int((self.scores >= threshold).sum()) - 1
        return (float(self.precision[last]), float(self.recall[last])) if last >= 0 else (None, None)

    def lowest_reaching(self, precision: float) -> float | None:
        reached = np.nonzero(self.precision[MIN_SUPPORT - 1 :] >= precision)[0]
        return float(self.scores[reached[-1] + MIN_SUPPORT - 1]) if len(reached) else None

    def best_f1(self) -> float | None:
        """The threshold of best F1, halfway to the next score: other photos' hits will not stop just here."""
        if len(self.scores) < MIN_SUPPORT or not self.recall[-1]:
            return None
        best = int((self.precision * self.recall / (self.precision + self.recall + 1e-12)).argmax())
        return float(self.scores[best : best + 2].mean())
