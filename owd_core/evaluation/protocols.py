"""The three protocols: which detections each one judges, and its numbers for every class."""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, Self

import hotcoco
import numpy as np

from owd_core.data.records import Detections
from owd_core.evaluation.columns import UNKNOWN, Flags, GroundTruth, Predictions, Reals, classes_between

Protocol = Literal["coco", "lvis", "lvis-fixed"]
Metrics = dict[str, float | None]

COCO_PER_IMAGE_AND_CLASS = 100
LVIS_PER_IMAGE = 300
FIXED_PER_CLASS = 10_000
DETECTIONS_PER_PASS = 30_000  # classes are scored a few at a time, which bounds the evaluator's memory
IOU_STEPS = 10  # 0.5, 0.55, ..., 0.95
RECALL_CAPS = {"coco": ("@1", "@10", "@100"), "lvis": ("@300",), "lvis-fixed": ("",)}


@dataclass(frozen=True)
class ClassScores:
    """AP and recall of each class, NaN where it has no true box. The areas are all, small, medium and large."""

    ap: Reals  # [ious, classes, areas]
    recall: Reals  # [ious, classes, areas, caps]

    @classmethod
    def of(cls, accumulated: dict[str, Any]) -> Self:
        """Read the arrays that all three evaluators accumulate. Those of `lvis` lack the axis of caps."""
        precision, recall = accumulated["precision"], accumulated["recall"]
        if recall.ndim == 3:
            precision, recall = precision[..., None], recall[..., None]
        ap = precision[..., -1].mean(axis=1)
        return cls(np.where(ap < 0, np.nan, ap), np.where(recall < 0, np.nan, recall))

    def summary(self, protocol: Protocol) -> Metrics:
        """The metrics over all classes, under lvis-api's keys."""
        caps, sizes = RECALL_CAPS[protocol], list(enumerate("sml", start=1))
        return {
            "AP": mean(self.ap[:, :, 0]),
            "AP50": mean(self.ap[0, :, 0]),
            "AP75": mean(self.ap[5, :, 0]),
            **{f"AP{size}": mean(self.ap[:, :, area]) for area, size in sizes},
            **{f"AR{cap}": mean(self.recall[:, :, 0, index]) for index, cap in enumerate(caps)},
            **{f"AR{size}{caps[-1]}": mean(self.recall[:, :, area, -1]) for area, size in sizes},
        }

    def over(self, members: Flags) -> Metrics:
        return {"AP": mean(self.ap[:, members, 0]), "AP50": mean(self.ap[0, members, 0])}


class ClassCutoffs:
    """Lets detections be made with no limit per image, for `lvis-fixed`, without all of them being stored."""

    def __init__(self, per_class: int = FIXED_PER_CLASS) -> None:
        self.per_class = per_class
        self.best: defaultdict[str, list[float]] = defaultdict(list)  # a heap of each class's highest scores

    def keep(self, found: Detections) -> Detections:
        """Those of one more image's detections that are still among the best of their class. Show an image once."""
        rows = []
        for row, (label, score) in enumerate(zip(found.labels, found.scores.tolist(), strict=True)):
            best = self.best[label]
            if len(best) < self.per_class or score >= best[0]:
                (heapq.heappush if len(best) < self.per_class else heapq.heapreplace)(best, score)
                rows.append(row)
        return Detections(found.boxes[rows], found.scores[rows], tuple(found.labels[row] for row in rows))


def mean(values: Reals) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else None


def default_protocol(truth: GroundTruth) -> Protocol:
    return "lvis" if truth.federated else "coco"


def capped(truth: GroundTruth, found: Predictions, protocol: Protocol) -> Predictions:
    """The detections within the protocol's limit, of the truth's classes."""
    if protocol == "lvis":
        found = found.best(LVIS_PER_IMAGE, per=found.image)
    found = found.take(found.label != UNKNOWN)
    if protocol == "coco":
        return found.best(COCO_PER_IMAGE_AND_CLASS, per=found.image * len(truth.categories) + found.label)
    return found.best(FIXED_PER_CLASS, per=found.label) if protocol == "lvis-fixed" else found


def judged(truth: GroundTruth, found: Predictions, protocol: Protocol) -> Predictions:
    """Under LVIS's rules a detection counts only where its class is boxed or known to be absent."""
    found = capped(truth, found, protocol)
    if protocol == "coco":
        return found
    return found.take((truth.exhaustive | truth.boxed)[found.image, found.label])


def describe(truth: GroundTruth, found: Predictions) -> dict[str, list[dict[str, Any]]]:
    """The `images` and `categories` of an LVIS file, with ids from 1.

    An absent class is listed only where it was detected: elsewhere it changes nothing, and fully labelled
    data would list the whole vocabulary for every image.
    """
    boxed, absent = truth.boxed, np.zeros_like(truth.exhaustive)
    absent[found.image, found.label] = True
    absent &= truth.exhaustive & ~boxed
    images: list[dict[str, Any]] = [
        {"id": index + 1, "neg_category_ids": [], "not_exhaustive_category_ids": []}
        for index in range(len(truth.images))
    ]
    for key, listed in (("neg_category_ids", absent), ("not_exhaustive_category_ids", boxed & ~truth.exhaustive)):
        for image, label in np.argwhere(listed).tolist():
            images[image][key].append(label + 1)
    # Groups are averaged from the classes' own scores, so the frequency here only has to be a valid one.
    categories = [{"id": k + 1, "name": str(k), "frequency": "f"} for k in range(len(truth.categories))]
    return {"images": images, "categories": categories}


def evaluator(truth: GroundTruth, found: Predictions, protocol: Protocol) -> hotcoco.COCOeval:
    """hotcoco, loaded with detections that `judged` has passed. Ids are row numbers plus one."""
    header = describe(truth, found)
    known = hotcoco.COCO.from_arrays(
        header["images"],
        header["categories"],
        truth.image + 1,
        truth.label + 1,
        truth.xywh,
        area=truth.area,
        iscrowd=truth.crowd & (protocol == "coco"),  # to `lvis`, a crowd is a box like any other
    )
    results = known.load_res(np.column_stack([found.image + 1, found.xywh, found.score, found.label + 1]))
    if protocol == "coco":
        return hotcoco.COCOeval(known, results, "bbox")
    loaded = hotcoco.COCOeval(known, results.cap_detections_per_image(None), "bbox", lvis_style=True)
    if protocol == "lvis-fixed":
        loaded.params.max_dets = [FIXED_PER_CLASS]
    return loaded


def class_scores(truth: GroundTruth, found: Predictions, protocol: Protocol, official: bool = False) -> ClassScores:
    if not len(truth.label):
        undefined = np.full((IOU_STEPS, len(truth.categories), 4, len(RECALL_CAPS[protocol])), np.nan)
        return ClassScores(undefined[..., 0], undefined)
    if official:
        from owd_core.evaluation.official import accumulate

        found = capped(truth, found, protocol)
        return ClassScores.of(accumulate(truth, found, describe(truth, found), federated=protocol != "coco"))
    found = judged(truth, found, protocol)
    load = np.bincount(found.label, minlength=len(truth.categories)).cumsum() // DETECTIONS_PER_PASS
    parts = []
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(load)) + 1).tolist(), len(load)]):
        loaded = evaluator(*classes_between(truth, found, start, end), protocol)
        loaded.evaluate()
        loaded.accumulate()
        assert loaded.eval is not None
        parts.append(ClassScores.of(loaded.eval))
    return ClassScores(np.hstack([part.ap for part in parts]), np.hstack([part.recall for part in parts]))
