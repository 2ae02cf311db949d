"""The region detector's losses.

Away from every box, an image that leaves some class unlabelled teaches nothing about objectness: the thing
there may be of that class. It can only teach that it is none of the classes which the image has in full.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import generalized_box_iou_loss

from owd_core.alignment.v2l import log_probabilities
from owd_core.boxes import area, centres, intersection, iou, sides
from owd_core.detection.region.batching import BatchTargets
from owd_core.detection.region.localiser import Dense

NEAR_IOU, PART_SHARE = 0.15, 0.8  # a box this near to an object, or this far inside one, is a try at it
SMALLEST_COARSE, LARGEST_FINE = 4.0, 7.0  # cells, a box's mean side
WORTHLESS_IOU, REGRESSED_IOU, POSITIVE_IOU = 0.2, 0.25, 0.5


def box_loss(boxes: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    chosen = weights > 0
    losses: Tensor = generalized_box_iou_loss(boxes[chosen], targets[chosen])
    return (losses * weights[chosen]).sum() / weights.sum().clamp(min=1e-6)


def quality_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy to a soft target, focused on the errors, as most candidates are easy."""
    losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * (logits.sigmoid() - targets).abs()
    return (losses * weights).sum() / (weights * targets).sum().clamp(min=1)


def dense_losses(dense: Dense, truth: BatchTargets) -> dict[str, Tensor]:
    """Each point learns the box to which it is most central, among those that suit its scale.

    So a fine point within a large object is left free to propose a small one that lies on it.
    """
    points, inside, boxes, logits = dense.points, dense.inside, dense.boxes, dense.logits
    size = area(truth.boxes).sqrt()[:, None]
    suited = torch.where(dense.coarse[:, None], size > SMALLEST_COARSE, size < LARGEST_FINE)  # [b, p, n]
    reach = (sides(truth.boxes) / 2).clamp(min=0.6)[:, None]  # the smallest box still holds a point
    offsets = (points[None, :, None] - centres(truth.boxes)[:, None]).abs() / reach  # [b, p, n, 2]
    dx, dy = offsets.unbind(-1)
    within = (dx < 1) & (dy < 1) & suited & (truth.weights[:, None] > 0)
    centrality, owner = (torch.exp(-1.5 * (dx * dx + dy * dy)) * within).max(2)
    centrality = centrality * inside
    targets = truth.boxes.take_along_dim(owner[..., None], 1)
    mass = torch.zeros_like(truth.weights).scatter_add(1, owner, centrality).gather(1, owner).clamp(min=1e-6)
    weights = truth.weights.gather(1, owner) * (centrality > 0)
    background = (centrality == 0) * inside * truth.exhaustive.all(1, keepdim=True)
    quality = iou(boxes.detach(), targets) * centrality.sqrt()
    return {
        "dense_box": 2 * box_loss(boxes, targets, weights * centrality / mass),
        "dense_quality": quality_loss(logits, quality, weights / mass.sqrt().clamp(min=1) + 0.5 * background),
    }


@dataclass(frozen=True)
class Match:
    """Each query's object, all [b, q]."""

    boxes: Tensor
    labels: Tensor
    ious: Tensor
    weights: Tensor  # 0 where the query is not a try at any object

    @staticmethod
    def of(boxes: Tensor, truth: BatchTargets, allowed: Tensor | bool = True) -> "Match":
        """By IoU, many queries to one object. `allowed` [b, q, n] says which pairs may match."""
        valid = (truth.weights[:, None] > 0) & allowed
        ious, owner = (iou(boxes[:, :, None], truth.boxes[:, None]) * valid).max(2)
        targets = truth.boxes.take_along_dim(owner[..., None], 1)
        near = (ious > NEAR_IOU) | ((ious > 0) & (intersection(boxes, targets) > PART_SHARE * area(boxes)))
        return Match(targets, truth.labels.gather(1, owner), ious, truth.weights.gather(1, owner) * near)


def refinement_loss(boxes: Tensor, match: Match) -> Tensor:
    """`match` is of the boxes before they were moved."""
    return 2 * box_loss(boxes, match.boxes, match.weights * (match.ious > REGRESSED_IOU))


def overlap_loss(logits: Tensor, match: Match, known: Tensor) -> Tensor:
    """Teaches each box its IoU. One that is near no object counts only where it is `known` [b, q] to be a miss."""
    targets = ((match.ious - WORTHLESS_IOU) / (1 - WORTHLESS_IOU)).clamp(min=0)
    return quality_loss(logits, targets, torch.where(match.weights > 0, match.weights, known))


def class_loss(logits: Tensor, match: Match, truth: BatchTargets, taught: Tensor, background: Tensor) -> Tensor:
    """Over logits [b, q, c]. A matched box competes with the classes `taught` [c].

    Any other is background with weight `background` [b, q], against only the classes that its image has in full.
    """
    positive = match.ious >= POSITIVE_IOU
    rivals = torch.where(positive[..., None], taught, truth.exhaustive[:, None] & taught)
    answers = torch.where(positive, match.labels, logits.shape[-1])
    losses = -log_probabilities(logits.masked_fill(~rivals, -torch.inf)).gather(2, answers[..., None])[..., 0]
    weights = torch.where(positive, match.weights, background)
    return (losses * weights).sum() / (positive * weights).sum().clamp(min=1)
