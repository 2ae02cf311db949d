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


@dataclass(frozen=True)
class AssignmentSettings:
    """Which points and queries learn which object."""

    near_iou: float = 0.15  # a box this near to an object, or this far inside one, is a try at it
    part_share: float = 0.8
    smallest_coarse: float = 4.0  # cells: the mean sides of the boxes that each scale learns
    largest_fine: float = 7.0
    worthless_iou: float = 0.2  # a box's quality counts from here
    regressed_iou: float = 0.25
    positive_iou: float = 0.5
    candidates: int = 50  # the dense head's best boxes of an image, of which `drawn` are decoded in a step
    drawn: int = 40
    jittered: int = 20  # further queries, around the objects
    # How often an image's features are dropped, so that boxes must be found from affinities, which hold for any
    # class: where every class is boxed, and where some are not.
    feature_dropout: tuple[float, float] = (0.1, 0.5)


ASSIGNMENT = AssignmentSettings()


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
    suited = torch.where(
        dense.coarse[:, None], size > ASSIGNMENT.smallest_coarse, size < ASSIGNMENT.largest_fine
    )  # [b, p, n]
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
    quality = iou(boxes.detach()[..., None, :], targets[..., None, :])[..., 0, 0] * centrality.sqrt()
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
        """Match by IoU, many queries to one object. `allowed` [b, q, n] says which pairs may match."""
        valid = (truth.weights[:, None] > 0) & allowed
        ious, owner = (iou(boxes, truth.boxes) * valid).max(2)
        targets = truth.boxes.take_along_dim(owner[..., None], 1)
        near = (ious > ASSIGNMENT.near_iou) | (
            (ious > 0) & (intersection(boxes, targets) > ASSIGNMENT.part_share * area(boxes))
        )
        return Match(targets, truth.labels.gather(1, owner), ious, truth.weights.gather(1, owner) * near)


def refinement_loss(boxes: Tensor, match: Match) -> Tensor:
    """The box loss of moved boxes, given the `match` of those that they were moved from."""
    return 2 * box_loss(boxes, match.boxes, match.weights * (match.ious > ASSIGNMENT.regressed_iou))


def overlap_loss(logits: Tensor, match: Match, known: Tensor) -> Tensor:
    """Teaches each box its IoU. One that is near no object counts only where it is `known` [b, q] to be a miss."""
    targets = ((match.ious - ASSIGNMENT.worthless_iou) / (1 - ASSIGNMENT.worthless_iou)).clamp(min=0)
    return quality_loss(logits, targets, torch.where(match.weights > 0, match.weights, known))


def class_loss(logits: Tensor, match: Match, truth: BatchTargets, seen: Tensor, background: Tensor) -> Tensor:
    """Cross-entropy over logits [b, q, c]. A matched box competes with the classes `seen` [c].

    Any other is background with weight `background` [b, q], against only the classes that its image has in full.
    """
    positive = match.ious >= ASSIGNMENT.positive_iou
    competing = torch.where(positive[..., None], seen, truth.exhaustive[:, None] & seen)
    answers = torch.where(positive, match.labels, logits.shape[-1])
    losses = -log_probabilities(logits.masked_fill(~competing, -torch.inf)).gather(2, answers[..., None])[..., 0]
    weights = torch.where(positive, match.weights, background)
    return (losses * weights).sum() / (positive * weights).sum().clamp(min=1)
