"""Boxes on a grid of cells. All are `xyxy`, with any leading dimensions."""

import torch
from torch import Tensor
from torchvision.ops import box_iou

CENTRE_SPREAD = 0.25  # of the box's side: the standard deviation of centre-weighted pooling
SMALLER_AREA, OTHER_OBJECT_IOU, CLAIM = 0.7, 0.5, 0.9


def cells_per_pixel(size: tuple[int, int], grid: Tensor) -> Tensor:
    """The factor [4] that takes boxes from an image of this width and height to its grid [h, w, d]."""
    return torch.tensor([grid.shape[1] / size[0], grid.shape[0] / size[1]] * 2, device=grid.device)


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sides(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)


def around(centres: Tensor, sides: Tensor) -> Tensor:
    return torch.cat([centres - sides / 2, centres + sides / 2], -1)


def area(boxes: Tensor) -> Tensor:
    return sides(boxes).prod(-1)


def intersection(a: Tensor, b: Tensor) -> Tensor:
    """The area that corresponding boxes share; `a` and `b` broadcast."""
    overlap = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0)
    return overlap[..., 0] * overlap[..., 1]


def iou(a: Tensor, b: Tensor) -> Tensor:
    """[..., n, m] for boxes [..., n, 4] and [..., m, 4]; 0 between two of no area, as padding is."""
    overlaps: Tensor = box_iou(a, b)
    return overlaps.nan_to_num(0)


def coverage(boxes: Tensor, h: int, w: int) -> tuple[Tensor, Tensor]:
    """How much of each row [..., h] and of each column [..., w] of cells lies inside the boxes."""

    def along(low: Tensor, high: Tensor, count: int) -> Tensor:
        starts = torch.arange(count, device=boxes.device)
        return (torch.minimum(high[..., None], starts + 1) - torch.maximum(low[..., None], starts)).clamp(min=0)

    return along(boxes[..., 1], boxes[..., 3], h), along(boxes[..., 0], boxes[..., 2], w)


def pool(grid: Tensor, boxes: Tensor, centred: bool = False) -> Tensor:
    """The mean [..., n, d] of a grid [..., h, w, d] inside boxes [..., n, 4].

    `centred` weights it towards the middle of the box, where the object is more often than in the corners.
    """
    return _shares(grid, boxes, centred) @ grid.flatten(-3, -2)


def pool_unclaimed(grid: Tensor, boxes: Tensor, sure: Tensor) -> Tensor:
    """As centred `pool`, for one image, less the cells of smaller boxes that are `sure` [n]: a sofa less its cat."""
    rows, columns = coverage(boxes, *grid.shape[:2])
    smaller = (area(boxes) < SMALLER_AREA * area(boxes)[:, None]) & (iou(boxes, boxes) < OTHER_OBJECT_IOU)
    claimed = (smaller & sure).float() @ (rows[:, :, None] * columns[:, None]).flatten(1)
    shares = _shares(grid, boxes, centred=True) * (1 - CLAIM * claimed.clamp(max=1))
    return (shares / shares.sum(1, keepdim=True).clamp(min=1e-9)).to(grid.dtype) @ grid.flatten(0, 1)


def _shares(grid: Tensor, boxes: Tensor, centred: bool) -> Tensor:
    """The weight of each cell in each box's mean, [..., n, h * w]."""
    h, w = grid.shape[-3:-1]
    if centred:
        middle, spread = centres(boxes), CENTRE_SPREAD * sides(boxes)

        def along(axis: int, count: int) -> Tensor:
            edges = torch.arange(count + 1, device=boxes.device) - middle[..., axis, None]
            return torch.erf((edges / spread[..., axis, None]).clamp(-2, 2) * 0.5**0.5).diff()

        rows, columns = along(1, h), along(0, w)
    else:
        rows, columns = coverage(boxes, h, w)
    rows, columns = ((part / part.sum(-1, keepdim=True).clamp(min=1e-9)).to(grid.dtype) for part in (rows, columns))
    return (rows[..., :, None] * columns[..., None, :]).flatten(-2)
