"""The verdict on every single detection and true box, which intervals and the report are built from."""

from dataclasses import dataclass

import numpy as np

from owd_core.evaluation.columns import Flags, GroundTruth, Indices, Predictions
from owd_core.evaluation.protocols import IOU_STEPS, Protocol, evaluator, judged

DETECTIONS_PER_PASS = 5_000  # hotcoco hands its matches over as Python lists, which are large


@dataclass(frozen=True)
class Matches:
    found: Predictions
    hit: Flags  # [detections, ious]
    ignored: Flags  # [detections, ious] neither a hit nor a false alarm
    finder: Indices  # [true boxes] the detection that hit each at IoU 0.5, or -1


def match(truth: GroundTruth, found: Predictions, protocol: Protocol) -> Matches:
    """Match the detections that the protocol judges, ordered by class and then best first."""
    found = judged(truth, found, protocol)
    return match_all(truth, found.take(np.lexsort((found.image, -found.score, found.label))), protocol)


def match_all(truth: GroundTruth, found: Predictions, protocol: Protocol, ious: int = IOU_STEPS) -> Matches:
    """Match every detection, with no limit on their number, at the first `ious` of IoU 0.5, 0.55, ..., 0.95."""
    hit, ignored = np.zeros((2, len(found.label), ious), bool)
    finder = np.full(len(truth.label), -1)

    # A detection with no box of its class in its image is a false alarm, and needs no matching.
    contested = truth.boxed[found.image, found.label]
    load = np.bincount(found.image[contested], minlength=len(truth.images))
    pass_of = load.cumsum() * ious // (DETECTIONS_PER_PASS * IOU_STEPS)  # [images]
    for number in np.unique(pass_of[found.image[contested]]):
        rows = np.flatnonzero(contested & (pass_of[found.image] == number))
        in_pass = pass_of[truth.image] == number
        boxes = np.flatnonzero(in_pass)
        loaded = evaluator(truth.take(in_pass), found.take(rows), protocol)
        loaded.params.area_rng, loaded.params.area_rng_lbl = loaded.params.area_rng[:1], ["all"]
        loaded.params.iou_thrs, loaded.params.max_dets = loaded.params.iou_thrs[:ious], [len(rows)]
        loaded.evaluate()
        for cell in loaded.eval_imgs:
            if cell and cell["dtIds"]:
                here = rows[np.array(cell["dtIds"]) - 1]
                ignored[here] = np.array(cell["dtIgnore"]).T
                hit[here] = np.array(cell["dtMatched"]).T & ~ignored[here]
                for row, box_id in zip(here, cell["dtMatches"][0], strict=True):
                    if box_id:
                        finder[boxes[box_id - 1]] = row
    return Matches(found, hit, ignored, finder)
