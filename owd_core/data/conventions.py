"""Telling when a whole file's boxes are written in another convention than its format's."""

import numpy as np

from owd_core.data.boxes import Array

HEAVY_CLIPPING = 1 / 3  # of a box's area: losing this much to the image's edge is reported
OVERHANG = 0.1  # of a box's area: with more outside the image, it counts against a convention
SUSPECT_SHARE, CLEAN_SHARE = 0.2, 0.02  # of boxes that overhang: as written, and in the convention that they fit
MIN_BOXES, MIN_BOXES_FOR_SHIFT = 3, 20  # a shift by half a box also fits a few that really cross one edge


def share_outside(boxes: Array, sizes: Array) -> Array:
    """How much of each `xyxy` box [n, 4] is outside its image of `sizes` [n, 2]: all, if it has no area."""
    clipped = boxes.clip(0, np.tile(sizes, 2))
    inside, whole = ((each[:, 2:] - each[:, :2]).clip(min=0).prod(axis=1) for each in (clipped, boxes))
    return np.asarray(1 - inside / np.maximum(whole, 1e-12))


def convention_fault(boxes: Array, sizes: Array, normalised: bool) -> str | None:
    """What is wrong with a file, given its boxes as read: `xyxy` [n, 4], in YOLO's shares if `normalised`.

    `sizes` [n, 2] are those of their images in pixels, or NaN where unknown.
    """
    finite = np.isfinite(boxes).all(axis=1)
    boxes, sizes = boxes[finite], sizes[finite]
    low, high = boxes[:, :2], boxes[:, 2:]
    if not len(boxes):
        return None
    if normalised and (boxes.max(axis=1) > 2).mean() > 0.5:
        return "has its boxes in pixels, and this format takes shares of the image's sides. Divide them by those."
    if not normalised and np.abs(np.c_[low, high - low]).max() <= 1.01 and (high > low).any():
        return "has every box within the first pixel. Write boxes in pixels, not as shares of the image."
    known = np.isfinite(sizes).all(axis=1) & (high != low).all(axis=1)  # a stray click says nothing
    low, high, sizes = low[known], high[known], np.ones_like(sizes[known]) if normalised else sizes[known]
    sides = high - low
    first = low + sides / 2 if normalised else low  # the first two numbers as written

    def overhanging(top_left: Array, bottom_right: Array) -> float:
        return float((share_outside(np.c_[top_left, bottom_right], sizes) > OVERHANG).mean())

    if len(low) < MIN_BOXES or overhanging(low, high) < max(SUSPECT_SHARE, 1.5 / len(low)):
        return None
    others = [("two corners, x1 y1 x2 y2", first, sides), ("a corner and a size, x y width height", low, low + high)]
    if len(low) >= MIN_BOXES_FOR_SHIFT and normalised:
        others.append(("a corner and a size, x y width height", first, first + sides))
    elif len(low) >= MIN_BOXES_FOR_SHIFT:
        others.append(("a centre and a size", low - sides / 2, low + sides / 2))
    for name, top_left, bottom_right in others:
        if overhanging(top_left, bottom_right) <= CLEAN_SHARE:
            return (
                f"seems to write its boxes as {name}. Read that way they fit their images; read as its format "
                f"defines them, {overhanging(low, high):.0%} do not. Convert them to the format's convention."
            )
    return None
