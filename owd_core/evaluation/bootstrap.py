"""AP on images redrawn with replacement.

Matching is per image, so a redraw needs none: it only weights each detection and true box by how often its
image was drawn.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from owd_core.evaluation.columns import Flags, GroundTruth, Reals
from owd_core.evaluation.matches import Matches
from owd_core.evaluation.protocols import IOU_STEPS

Weights = NDArray[np.int32]

CONFIDENCE = 0.95
FEWEST_PHOTOS = 3
RECALL_STEPS = np.linspace(0, 1, 101)
DRAWS_PER_PASS = 200
WEIGHTS_AT_ONCE = 1_000_000


def redraws(images: int, count: int, seed: int) -> Iterator[Weights]:
    """How often each image is drawn, in blocks of [images, draws]. One seed gives paired draws."""
    random = np.random.default_rng(seed)
    for done in range(0, count, DRAWS_PER_PASS):
        drawn = random.integers(images, size=(min(DRAWS_PER_PASS, count - done), images))
        yield np.stack([np.bincount(row, minlength=images) for row in drawn], axis=1).astype(np.int32)


def weighted_ap(truth: GroundTruth, matches: Matches, weights: Weights) -> Reals:
    """[ious, classes, draws]; NaN where a draw holds no box of the class."""
    ap = np.full((IOU_STEPS, len(truth.categories), weights.shape[1]), np.nan)
    starts = np.searchsorted(matches.found.label, np.arange(len(truth.categories) + 1))
    for label in np.flatnonzero(truth.box_counts):
        boxes = weights[truth.image[(truth.label == label) & ~truth.crowd]].sum(axis=0)  # [draws]
        rows = np.arange(starts[label], starts[label + 1])
        rows = rows[rows <= rows[matches.hit[rows].any(axis=1)].max(initial=-1)]  # the rest add no recall
        images, hit, ignored = matches.found.image[rows], matches.hit[rows], matches.ignored[rows]
        step = 1 + WEIGHTS_AT_ONCE // (1 + len(rows))
        for draws in (slice(start, start + step) for start in range(0, weights.shape[1], step)):
            curve = _class_ap(weights[images, draws], hit, ignored, boxes[draws])
            ap[:, label, draws] = np.where(boxes[draws] > 0, curve, np.nan)
    return ap


def _class_ap(weights: Weights, hit: Flags, ignored: Flags, boxes: Weights) -> Reals:
    """COCO's 101-point AP, [ious, draws], from detections in order of score. Only hits can set a point."""
    ap = np.zeros((IOU_STEPS, weights.shape[1]))
    seen = weights.cumsum(axis=0, dtype=np.int32)  # [detections, draws]
    for iou in np.flatnonzero(hit.any(axis=0)):
        hits = hit[:, iou]
        true, counted = weights[hits].cumsum(axis=0), seen[hits]  # [hits, draws]
        if ignored[:, iou].any():
            either = hits | ignored[:, iou]
            counted = counted - (weights[either].cumsum(axis=0)[hits[either]] - true)
        precision = np.maximum.accumulate((true / np.maximum(counted, 1))[::-1], axis=0)[::-1]
        points = np.searchsorted(RECALL_STEPS, true / np.maximum(boxes, 1), side="right")
        points[1:] -= points[:-1].copy()  # the recall steps that each hit is the first to reach
        ap[iou] = (precision * points).sum(axis=0) / len(RECALL_STEPS)
    return ap


def group_mean(ap: Reals, members: Flags) -> Reals:
    """[classes, draws] -> [draws], over the members that have a box in the draw."""
    defined = (~np.isnan(ap[members])).sum(axis=0)
    return np.where(defined > 0, np.nansum(ap[members], axis=0) / np.maximum(defined, 1), np.nan)


def interval(
    value: float | None, draws: Reals, photos: int, least: float = 0
) -> tuple[float, float] | tuple[None, None]:
    """The draws' central percentiles, moved so that their median is `value`.

    A redraw has fewer distinct photos, which raises AP: left in place, the interval can miss its own value.
    With boxes in only one or two `photos` the draws hardly differ, which would pass for certainty.
    """
    defined = draws[~np.isnan(draws)]
    if value is None or photos < FEWEST_PHOTOS or len(defined) < 2:
        return None, None
    ends = np.quantile(defined, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    low, high = (value + (ends - np.median(defined))).clip(least, 1).tolist()
    return low, high
