"""From a score for every query and class to a short list of detections."""

from collections.abc import Sequence

import torch
from torchvision.ops import batched_nms

from owd_core.boxes import area, intersection, iou, sides
from owd_core.data.records import Detections
from owd_core.detection.network import Scored

LOWEST_SCORE = 1e-4
PAIRS_PER_DETECTION = 6
VOTING_IOU = 0.75
PART_SHARE, PART_WEIGHT = 0.8, 0.4
RELIANCES = (0.8, 0.5, 0.0)
"""How far a pretrained proposer's boxes count, against the detector's own. The first is the default."""


def select(scored: Scored, names: Sequence[str], overlap: float, limit: int, reliance: float) -> Detections:
    """The best `limit` boxes of the classes `names`, which are the first columns of the scores."""
    every, own = scored.scores[:, : len(names)].float(), len(scored.boxes) - scored.borrowed
    if own and scored.borrowed:
        every = torch.cat([every[:own] * (1 - reliance), every[own:] * reliance]) / max(reliance, 1 - reliance)
    scores, pairs = every.flatten().topk(min(PAIRS_PER_DETECTION * limit, every.numel()))
    rows, labels = pairs // len(names), pairs % len(names)
    boxes = scored.boxes[rows]
    kept = torch.nonzero((scores > LOWEST_SCORE) & (sides(boxes).amin(1) > 0.5))[:, 0]
    if overlap < 1:
        kept = kept[batched_nms(boxes[kept], scores[kept], labels[kept], overlap)]
    rows, boxes, scores, labels = (column[kept[:limit]] for column in (rows, boxes, scores, labels))
    if overlap < 1:
        # The boxes that one of ours suppressed are further guesses at its edges, so they vote on where those are.
        votes = every.T[labels] ** 2 * (iou(boxes[:, None], scored.boxes) > VOTING_IOU)
        boxes = torch.where(rows[:, None] < own, votes @ scored.boxes / votes.sum(1, keepdim=True), boxes)
        # A box inside a better one of its class is most often a part of that object.
        inside = intersection(boxes[:, None], boxes) / area(boxes)[:, None] > PART_SHARE
        part = (inside & (labels[:, None] == labels)).tril(-1).any(1)
        scores, order = torch.where(part, PART_WEIGHT * scores, scores).sort(descending=True, stable=True)
        boxes, labels = boxes[order], labels[order]
    return Detections(boxes.cpu().numpy(), scores.cpu().numpy(), tuple(names[label] for label in labels.tolist()))
