"""The geometry of `xyxy` boxes that needs no torch: bounds, rotations and IoU."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Corners = tuple[float, float, float, float]


def bounds(points: Iterable[Sequence[float]]) -> Corners:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def rotated(box: Corners, degrees: float) -> Corners:
    """The bounds of a box that is turned about its centre. An angle that is not a number is none."""
    if not degrees or not math.isfinite(degrees):
        return box
    left, top, right, bottom = box
    x, y, across, down = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across, down = across * cos + down * sin, across * sin + down * cos
    return x - across, y - down, x + across, y + down


def turn_upright(boxes: Array, orientation: int, width: int, height: int) -> Array:
    """Boxes on the pixels as stored, moved to the upright image of this width and height."""
    corners = boxes.reshape(-1, 2, 2)  # [n, corner, xy]
    corners = (corners[..., ::-1] if orientation >= 5 else corners).copy()
    if orientation in (2, 3, 6, 7):
        corners[..., 0] = width - corners[:, ::-1, 0]
    if orientation in (3, 4, 7, 8):
        corners[..., 1] = height - corners[:, ::-1, 1]
    return corners.reshape(-1, 4)


def iou(box: Array, others: Array) -> NDArray[np.float64]:
    """The IoU of one box [4] with each of `others` [n, 4]."""
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(min=0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
    return np.asarray(shared / np.maximum(union, 1e-9), np.float64)
