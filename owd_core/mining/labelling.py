"""From every photo's candidates to pseudo-labels, at a threshold chosen on the held-back slice."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from owd_core.boxes import iou
from owd_core.data.records import Detections, PseudoLabel, Sample
from owd_core.evaluation.thresholds import MATCH_IOU, Curve
from owd_core.mining.confidence import Candidates, box_features, distinct, fit_weights
from owd_core.params import Mine

LOWEST_THRESHOLD = 0.3  # however well the held-back slice goes, a box that is likely wrong is not a label
HOPELESS = 0.05  # a box under this can neither pass nor move a threshold
MAX_FITTED_PHOTOS = 5000
TAKEN_IOU = 0.7

Source = Callable[[Sample], Candidates | None]


@dataclass(frozen=True)
class Labeller:
    names: Sequence[str]
    candidates: Source
    consensus: Tensor  # [c, d]
    weights: Tensor
    params: Mine

    @staticmethod
    def fit(samples: Sequence[Sample], names: Sequence[str], dim: int, candidates: Source, params: Mine) -> "Labeller":
        consensus = torch.zeros(len(names), dim)
        for sample in samples:
            if found := candidates(sample):
                consensus.index_add_(0, found.labels[found.leaders], found.votes())
        examples = []
        for sample in [sample for sample in samples if sample.exhaustive and not sample.held_back][:MAX_FITTED_PHOTOS]:
            if found := candidates(sample):
                labels = [names[label] for label in found.labels.tolist()]
                known = torch.tensor([label in sample.exhaustive for label in labels])
                right = _overlap(found["boxes"], labels, sample) >= MATCH_IOU
                examples.append((box_features(found, consensus)[known], right[known], found.labels[known]))
        return Labeller(names, candidates, consensus, fit_weights(examples), params)

    def curve(self, held_back: Sequence[Sample], thresholds: Mapping[str, float] | None = None) -> Curve:
        """How mining would do on photos whose boxes are known."""
        return Curve.of((as_detections(self._passing(sample, thresholds)), sample) for sample in held_back)

    def threshold(self, held_back: Sequence[Sample]) -> float:
        """The lowest confidence to reach the target precision; the target itself where the slice cannot tell."""
        if self.params.threshold is not None:
            return self.params.threshold
        target = self.params.target_precision
        return max(LOWEST_THRESHOLD, self.curve(held_back).lowest_reaching(target) or target)

    def thresholds(self, threshold: float, unlabelled: Sequence[Sample]) -> dict[str, float]:
        """Each class's threshold: lower for one that would be left with few labels, as unboxed ones are."""
        thresholds = dict.fromkeys(self.names, threshold)
        if self.params.threshold is None and self.params.min_yield:
            best = defaultdict(list)
            for sample in unlabelled:
                # Where there are captions, only a mention says that the class is there to be found.
                found = self.candidates(sample)
                expected = [each for each in found.mentions if each.caption or not found.captioned] if found else []
                surest = {one.label: one.confidence for one in self.labels(sample)[::-1]}
                for name in (self.names[each.label] for each in expected):
                    if name not in sample.exhaustive:
                        best[name].append(surest.get(name, 0.0))
            for name, confidences in best.items():
                yielding = float(np.quantile(confidences, 1 - self.params.min_yield))
                thresholds[name] = max(LOWEST_THRESHOLD, min(threshold, yielding))
        return thresholds

    def labels(self, sample: Sample, thresholds: Mapping[str, float] | None = None) -> list[PseudoLabel]:
        """A photo's pseudo-labels: only of classes unlabelled there, and never where a person has put a box."""
        mined = [label for label in self._passing(sample, thresholds) if label.label not in sample.exhaustive]
        found = as_detections(mined)
        boxes = torch.from_numpy(found.boxes)
        taken = F.pad(iou(boxes, torch.tensor(sample.boxes)), (0, 1)).amax(1) > TAKEN_IOU
        taken |= _overlap(boxes, found.labels, sample) > 1 - TAKEN_IOU
        return [label for label, lost in zip(mined, taken, strict=True) if not lost]

    def _passing(self, sample: Sample, thresholds: Mapping[str, float] | None) -> list[PseudoLabel]:
        return [one for one in self._ranked(sample) if not thresholds or one.confidence >= thresholds[one.label]]

    def _ranked(self, sample: Sample) -> Iterator[PseudoLabel]:
        if found := self.candidates(sample):
            confidence = (box_features(found, self.consensus) @ self.weights).sigmoid()
            least = 0.0 if self.params.threshold is not None else HOPELESS
            for row in distinct(found, confidence, self.params.further_instances, least):
                index = int(found.arrays["mention"][row])
                mention, (x0, y0, x1, y1) = found.mentions[index], found.arrays["boxes"][row].tolist()
                name, heat = self.names[mention.label], found.arrays["heat"][index]
                box, source = (x0, y0, x1, y1), "caption" if mention.caption else "teacher"
                yield PseudoLabel(sample.photo.sha, name, box, float(confidence[row]), mention.caption, heat, source)


def _overlap(boxes: Tensor, labels: Sequence[str], sample: Sample) -> Tensor:
    """Each box's best IoU with a true box of its class."""
    same = torch.from_numpy(np.array(labels, str)[:, None] == np.array(sample.labels, str))
    return F.pad(iou(boxes, torch.tensor(sample.boxes)) * same, (0, 1)).amax(1)


def as_detections(labels: Sequence[PseudoLabel]) -> Detections:
    boxes = np.array([label.box for label in labels], np.float32).reshape(-1, 4)
    scores = np.array([label.confidence for label in labels], np.float32)
    return Detections(boxes, scores, tuple(label.label for label in labels))
