"""Grounding DINO's loss: one query per box, a focal loss on tokens, L1 and GIoU on boxes.

It equals transformers' on fully labelled images. That one cannot weigh a mined box, keep a prompt to its
class, or leave an unlabelled class alone.
"""

from typing import Any

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision import ops

from owd_core.detection.grounding_dino.model import QueryOutputs
from owd_core.detection.grounding_dino.text import Chunk
from owd_core.detection.network import Target
from owd_core.memory.prompts import permitted

FORBIDDEN = 1e6  # a cost that no real pair reaches


def corners(boxes: Tensor) -> Tensor:
    xyxy: Tensor = ops.box_convert(boxes, "cxcywh", "xyxy")
    return xyxy


@torch.no_grad()
def match(outputs: QueryOutputs, sources: Tensor, truth: Target, chunk: Chunk, config: Any) -> tuple[Tensor, Tensor]:
    """The cheapest pairs of query and box that the label constraint allows, as two lists of indices."""
    present, absent = (
        ops.sigmoid_focal_loss(outputs.logits, torch.full_like(outputs.logits, answer), config.focal_alpha)
        for answer in (1, 0)
    )
    cost = (
        config.class_cost * (present - absent) @ chunk.shares(truth.labels).T
        + config.bbox_cost * torch.cdist(outputs.boxes, truth.boxes, p=1)
        - config.giou_cost * ops.generalized_box_iou(corners(outputs.boxes), corners(truth.boxes))
    )
    allowed = permitted(sources, truth.labels)  # [q, n]
    pairs = linear_sum_assignment(cost.nan_to_num(FORBIDDEN).masked_fill(~allowed, FORBIDDEN).cpu().numpy())
    queries, boxes = (torch.as_tensor(side, device=cost.device) for side in pairs)
    kept = allowed[queries, boxes]
    return queries[kept], boxes[kept]


def set_loss(
    outputs: QueryOutputs,
    sources: Tensor,
    truth: Target,
    chunk: Chunk,
    config: Any,
    focal_weight: float = 2.0,
    duplicate_iou: float = 0.5,
) -> dict[str, Tensor]:
    """The loss terms of queries from the classes `sources` [q], -1 if free. True boxes are `cxcywh` too."""
    queries, boxes = match(outputs, sources, truth, chunk, config)
    spelling = (truth.labels[:, None] == chunk.owners).float()  # [n, t]
    wanted = torch.zeros_like(outputs.logits)
    wanted[queries] = spelling[boxes]

    # A class that is not exhaustively boxed may be anywhere, so it is taught only on its own boxes: as
    # present to the matched query, and as already taken to any other there.
    known = truth.exhaustive[chunk.owners] | (chunk.owners < 0)  # [t]
    on_box = ops.box_iou(corners(outputs.boxes.detach()), corners(truth.boxes)) > duplicate_iou  # [q, n]
    counted = torch.maximum(known.float(), ((on_box * truth.weights) @ spelling).clamp(max=1))  # [q, t]
    weights = truth.weights[boxes]
    counted[queries] = torch.where(spelling[boxes] > 0, weights[:, None], counted[queries])
    counted = counted * permitted(sources, chunk.owners)

    found, true = outputs.boxes[queries], truth.boxes[boxes]
    focal = counted * ops.sigmoid_focal_loss(outputs.logits, wanted, config.focal_alpha)
    l1 = weights * (found - true).abs().sum(1)
    giou = weights * ops.generalized_box_iou_loss(corners(found), corners(true))
    count = max(1, len(truth.labels))
    return {
        "class": focal_weight * focal.sum() / count,
        "l1": config.bbox_loss_coefficient * l1.sum() / count,
        "giou": config.giou_loss_coefficient * giou.sum() / count,
    }
