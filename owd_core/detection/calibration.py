"""A model's settings that are chosen on the held-back slice: the fusion weight and the score threshold."""

from collections.abc import Callable, Iterable, Sequence

from owd_core.data.records import Category, Dataset, Detections, Sample
from owd_core.detection.network import Scored
from owd_core.evaluation.scoring import score
from owd_core.evaluation.thresholds import Curve
from owd_core.params import Evaluate

FUSION_WEIGHTS = (0.8, 0.5, 0.0)
# The slice holds only boxed classes, on which the network's own boxes are at their best. Where other classes are
# to be found too, the first weight gets this much AP as a start.
HEAD_START = 0.03


def calibrate(
    held_back: Iterable[tuple[Sample, Scored]],
    select: Callable[[Scored, float], Detections],
    categories: Sequence[Category],
    all_boxed: bool,
) -> tuple[float, float | None]:
    """The fusion weight with the best AP, and the threshold with the best F1 if the slice can tell."""
    samples: list[Sample] = []
    found: dict[float, dict[str, Detections]] = {weight: {} for weight in FUSION_WEIGHTS}
    for sample, scored in held_back:
        samples.append(sample)
        for weight, detections in found.items():
            detections[sample.photo.sha] = select(scored, weight)
    truth = Dataset(tuple(samples), tuple(categories))
    rules = Evaluate(protocol="auto", official=False, novel=None, resamples=0)
    merits = {weight: score(truth, detections, rules)["AP"] or 0 for weight, detections in found.items()}
    merits[FUSION_WEIGHTS[0]] += 0 if all_boxed else HEAD_START
    weight = max(merits, key=merits.__getitem__)
    return weight, Curve.of((found[weight][sample.photo.sha], sample) for sample in samples).best_f1()
