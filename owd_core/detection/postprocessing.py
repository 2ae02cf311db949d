"""From a score for every query and class to a short list of detections."""

from collections.abc import Sequence

import torch
from torchvision.ops import batched_nms

from owd_core.boxes import area, intersection, iou, sides
from owd_core.data.records import Detections
from owd_core.detection.network import Scored
from owd_core.detection.settings import PostProcessing


def select(scored: Scored, names: Sequence[str], nms_iou: float, settings: PostProcessing) -> Detections:
    """The best boxes of the classes `names`, which are the first columns of the scores."""
    limit, weight = settings.max_detections, settings.fusion_weight
    every, own = scored.scores[:, : len(names)].float(), len(scored.boxes) - scored.external
    if own and scored.external:
        every = torch.cat([every[:own] * (1 - weight), every[own:] * weight]) / max(weight, 1 - weight)
    scores, pairs = every.flatten().topk(min(settings.pairs_per_detection * limit, every.numel()))
    rows, labels = pairs // len(names), pairs % len(names)
    boxes = scored.boxes[rows]
    kept = torch.nonzero((scores > settings.lowest_score) & (sides(boxes).amin(1) > 0.5))[:, 0]
    if nms_iou < 1:
        kept = kept[batched_nms(boxes[kept], scores[kept], labels[kept], nms_iou)]
    rows, boxes, scores, labels = (column[kept[:limit]] for column in (rows, boxes, scores, labels))
    if nms_iou < 1:
        # The boxes that one of ours suppressed are further guesses at its edges, so they vote on where those are.
        votes = every.T[labels] ** 2 * (iou(boxes, scored.boxes) > settings.voting_iou)
        boxes = torch.where(rows[:, None] < own, votes @ scored.boxes / votes.sum(1, keepdim=True), boxes)
        # A box inside a better one of its class is most often a part of that object.
        inside = intersection(boxes[:, None], boxes) / area(boxes)[:, None] > settings.part_share
        part = (inside & (labels[:, None] == labels)).tril(-1).any(1)
        scores, order = torch.where(part, settings.part_weight * scores, scores).sort(descending=True, stable=True)
        boxes, labels = boxes[order], labels[order]
    return Detections(boxes.cpu().numpy(), scores.cpu().numpy(), tuple(names[label] for label in labels.tolist()))
