"""A model's scoring and threshold, chosen on the held-back slice."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from msgspec import structs

from owd_core.data.records import Category, Dataset, Detections, Sample
from owd_core.detection.network import Scored
from owd_core.detection.settings import DEFAULT_SCORING, ClassScoring
from owd_core.evaluation.scoring import score
from owd_core.evaluation.thresholds import Curve
from owd_core.params import Evaluate


@dataclass(frozen=True)
class CalibrationSettings:
    fusion_weights: tuple[float, ...] = (0.0, 0.5, 0.65)  # on a tie the first wins: the network's own boxes
    head_start: float = 0.01  # the AP by which another scoring must beat the default, as a slice is small
    foreign_fusion_weight: float = 0.4  # for mined classes, if the slice rejects the proposer or no box is true
    mined_discount: float = 0.6  # a class scores lower when its boxes were never seen than when they are only hidden
    thresholds: tuple[float, float, float] = (0.2, 0.1, 0.12)  # by `Supervision`, where the slice cannot tell
    crowding: tuple[int, float] = (64, 0.3)  # past this many classes a softmax thins out, so those fall by this power


CALIBRATION = CalibrationSettings()


def calibrate(
    held_back: Iterable[tuple[Sample, Scored]],
    select: Callable[[Scored, ClassScoring], Detections],
    categories: Sequence[Category],
    any_boxed: bool = True,
) -> tuple[tuple[ClassScoring, ClassScoring, ClassScoring], float]:
    """The scoring of each kind of class, and the one threshold that suits them all."""
    default, mined, unseen = DEFAULT_SCORING
    options = [ClassScoring(*each) for each in product((default.teacher_weight, 0.0), CALIBRATION.fusion_weights)]
    samples: list[Sample] = []
    found: dict[ClassScoring, dict[str, Detections]] = {option: {} for option in (*options, mined)}
    for sample, scored in held_back:
        samples.append(sample)
        for option, detections in found.items():
            detections[sample.photo.sha] = select(scored, option)

    def best_threshold(option: ClassScoring, classes: frozenset[str]) -> float | None:
        judged = (replace(sample, exhaustive=sample.exhaustive & classes) for sample in samples)
        return Curve.of((found[option][sample.photo.sha], sample) for sample in judged).best_f1()

    count, power = CALIBRATION.crowding
    boxed, thresholds = default, [each / max(1, len(categories) / count) ** power for each in CALIBRATION.thresholds]
    if samples:
        truth = Dataset(tuple(samples), tuple(categories))
        rules = Evaluate(protocol="auto", official=False, novel=None, resamples=0)
        merits = {option: score(truth, found[option], rules)["AP"] or 0 for option in options}
        boxed = max(options, key=lambda option: merits[option] + CALIBRATION.head_start * (option == default))
        names = frozenset(category.name for category in categories)
        thresholds[0] = best_threshold(boxed, names) or thresholds[0]
        # Boxed classes stand in for mined ones, scored as those are, and less the commonest, which would decide alone.
        commonest = {name for name, _ in Counter(name for each in samples for name in each.labels).most_common(1)}
        if hidden := best_threshold(mined, names - commonest):
            thresholds[1] = CALIBRATION.mined_discount * hidden
    if not any_boxed or not boxed.fusion_weight:
        mined = structs.replace(mined, fusion_weight=CALIBRATION.foreign_fusion_weight)
    threshold = min(thresholds[0], 0.99)
    mined, unseen = (
        structs.replace(scoring, exponent=math.log(threshold) / math.log(own))
        for scoring, own in zip((mined, unseen), thresholds[1:], strict=True)
    )
    return (boxed, mined, unseen), threshold
