"""A model's settings that are chosen on the held-back slice."""

from dataclasses import replace

from owd_core.data.records import Dataset, Detections
from owd_core.detection.postprocessing import RELIANCES
from owd_core.detection.search import Searcher
from owd_core.evaluation.scoring import score
from owd_core.evaluation.thresholds import Curve
from owd_core.export.model_folder import Manifest
from owd_core.params import Evaluate
from owd_core.progress import Progress
from owd_core.stages.collection import Collection

MAX_HELD_BACK = 1000
# The slice holds only boxed classes, on which the detector's own boxes are at their best. Where other classes are
# to be found too, the default reliance gets this much AP as a start.
HEAD_START = 0.03


def calibrated(manifest: Manifest, searcher: Searcher, training: Collection, progress: Progress) -> Manifest:
    """With the reliance that has the best AP on the held-back slice, and the threshold that has the best F1."""
    rows = [row for row, sample in enumerate(training.samples) if sample.held_back][:MAX_HELD_BACK]
    if not rows:
        return manifest
    held_back = Dataset(tuple(training.samples[row] for row in rows), training.categories)
    query = searcher.query([category.name for category in training.categories])
    found: dict[float, dict[str, Detections]] = {reliance: {} for reliance in RELIANCES}
    for row in progress.track("calibrate", rows):
        scored = searcher.score(training.view(row), query, training.context(row))
        for reliance, detections in found.items():
            detections[training.samples[row].photo.sha] = searcher.select(scored, query, reliance)
    rules = Evaluate(protocol="auto", official=False, novel=None, resamples=0)
    merits = {option: score(held_back, detections, rules)["AP"] or 0 for option, detections in found.items()}
    if len({name for sample in training.samples for name in sample.labels}) < len(training.categories):
        merits[RELIANCES[0]] += HEAD_START
    reliance = max(merits, key=merits.__getitem__)
    threshold = Curve.of((found[reliance][sample.photo.sha], sample) for sample in held_back.samples).best_f1()
    return replace(manifest, threshold=threshold or manifest.threshold, reliance=reliance)
