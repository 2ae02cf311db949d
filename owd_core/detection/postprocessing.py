"""From a score for every query and class to a short list of detections."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from owd_core.boxes import area, intersection, iou, sides
from owd_core.data.records import Detections
from owd_core.detection.network import Scored
from owd_core.detection.settings import PostProcessing


def select(
    scored: Scored,
    names: Sequence[str],
    nms_iou: float,
    settings: PostProcessing,
    fusion_weights: Tensor | float,
    exponents: Tensor | None = None,
) -> Detections:
    """The best boxes of the classes `names`, which are the first columns of the scores.

    A class's fusion weight says how far the pretrained proposer's boxes count against the network's own, and its
    exponent calibrates its final scores.
    """
    weight = torch.as_tensor(fusion_weights, device=scored.scores.device)
    every, own = scored.scores[:, : len(names)].float(), len(scored.boxes) - scored.external
    if own and scored.external:
        every = torch.cat([every[:own] * (1 - weight), every[own:] * weight]) / weight.maximum(1 - weight)
    if settings.max_detections is None:  # a class at a time, as the work grows with the square of the boxes
        parts = [_best(scored, column, len(column), nms_iou, settings) for column in every.split(1, dim=1)]
        boxes, scores, labels = map(
            torch.cat, zip(*((*part[:2], part[2] + k) for k, part in enumerate(parts)), strict=True)
        )
    else:
        boxes, scores, labels = _best(scored, every, settings.max_detections, nms_iou, settings)
    scores, order = (scores if exponents is None else scores ** exponents[labels]).sort(descending=True, stable=True)
    found = tuple(names[label] for label in labels[order].tolist())
    return Detections(boxes[order].cpu().numpy(), scores.cpu().numpy(), found)


def _best(scored: Scored, every: Tensor, limit: int, nms_iou: float, settings: PostProcessing) -> tuple[Tensor, ...]:
    """The boxes, scores and labels that are left of the scores `every` [q, c] after suppression."""
    scores, pairs = every.flatten().topk(min(settings.pairs_per_detection * limit, every.numel()))
    rows, labels, own = pairs // every.shape[1], pairs % every.shape[1], len(scored.boxes) - scored.external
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
        same = labels[:, None] == labels
        if scored.layouts and every.shape[1] > 1:  # a part of an arrow may seem to point any way
            mirrored = torch.isin(labels, scored.layouts[0])
            same |= mirrored[:, None] & mirrored
        part = (inside & same).tril(-1).any(1)
        scores = torch.where(part, settings.part_weight * scores, scores)
    return boxes, scores, labels
