"""Holding a source's claims against the images themselves."""

import math
from collections.abc import Sequence

import numpy as np

from owd_core.data.boxes import Array, turn_upright
from owd_core.data.conventions import HEAVY_CLIPPING, convention_fault, share_outside
from owd_core.data.left_out import LeftOut
from owd_core.data.listing import Entry
from owd_core.data.records import Photo, Sample
from owd_core.data.shards import Picture
from owd_core.data.text import tidy

MAX_CAPTION_LENGTH = 10_000
STRAY_CLICK = "box of zero size"


def size_fault(entry: Entry, picture: Picture) -> str | None:
    """A declared size must be the upright one or, for a photo with an EXIF rotation, the stored one."""
    upright = (picture.width, picture.height)
    fits = (upright, upright[::-1]) if picture.orientation >= 5 else (upright,)
    if entry.size is None or entry.size in fits:
        return None
    return f"{entry.name}: declared {entry.size[0]}x{entry.size[1]}, found {upright[0]}x{upright[1]}"


def to_samples(pairs: Sequence[tuple[Entry, Picture]], left_out: LeftOut) -> list[Sample]:
    """Each entry's usable boxes, upright and clipped, and its usable captions."""
    # The sizes of quarter-turned photos show whether the labelling tool ignored EXIF. If it did, it did for all.
    evidence = {_in_stored_frame(entry, picture) for entry, picture in pairs} - {None}
    samples = []
    for entry, picture in pairs:
        stored = _in_stored_frame(entry, picture)
        if stored is None and True in evidence and picture.orientation > 1 and entry.boxes:
            stored = evidence == {True}
            frame = "as stored, like" if stored else "upright, unlike"
            left_out.note(f"rotated photo whose boxes are read {frame} others of this source", entry.name)
        samples.append(_to_sample(entry, picture, bool(stored), left_out))
    return samples


def source_fault(pairs: Sequence[tuple[Entry, Picture]]) -> str | None:
    """What is wrong with a source whose boxes are plainly in another convention."""
    for normalised in (False, True):
        rows = [
            (*box.xyxy, *(entry.size or (picture.width, picture.height)))
            for entry, picture in pairs
            if entry.normalised == normalised
            for box in entry.boxes
        ]
        table = np.reshape(rows, (-1, 6))
        if fault := convention_fault(table[:, :4], table[:, 4:], normalised):
            return fault
    return None


def _in_stored_frame(entry: Entry, picture: Picture) -> bool | None:
    """Whether the boxes are on the pixels as stored, not upright. None where the declared size cannot tell."""
    if entry.size is None or picture.orientation < 5 or picture.width == picture.height:
        return None
    return entry.size == (picture.height, picture.width)


def _to_sample(entry: Entry, picture: Picture, stored: bool, left_out: LeftOut) -> Sample:
    photo = Photo(picture.sha, entry.name, picture.width, picture.height, "", id=entry.id)
    captions = _usable_captions(entry.captions, entry.name, left_out)
    if not entry.boxes:
        return Sample(photo, captions=captions)
    bounds = np.array([picture.width, picture.height] * 2, np.float64)
    with np.errstate(all="ignore"):
        boxes: Array = np.array([box.xyxy for box in entry.boxes]) * (bounds if entry.normalised else 1.0)
        if stored and not entry.normalised:
            boxes = turn_upright(boxes, picture.orientation, picture.width, picture.height)
        clipped = boxes.clip(0, bounds).astype(np.float32)
        sides, centres = clipped[:, 2:] - clipped[:, :2], (boxes[:, :2] + boxes[:, 2:]) / 2
        outside = share_outside(boxes, bounds[None, :2])
        faults = {
            "box with a coordinate that is not a number": ~np.isfinite(boxes).all(axis=1),
            STRAY_CLICK: (boxes[:, 2:] <= boxes[:, :2]).any(axis=1),
            "box outside the image": (sides <= 0).any(axis=1),
            "box with values out of the range 0 to 1": entry.normalised
            & (abs(centres / bounds[:2] - 0.5) > 0.51).any(1),
        }
    usable = np.ones(len(boxes), bool)
    for reason, faulty in faults.items():
        for row in np.flatnonzero(faulty & usable):
            left_out.add(reason, f"{entry.name}: {entry.boxes[row].label}")
            if reason != STRAY_CLICK or (boxes[row, 2:] < boxes[row, :2]).any():
                entry.lost.add(entry.boxes[row].label)
        usable &= ~faulty
    for row in np.flatnonzero(usable & (outside >= HEAVY_CLIPPING)):
        left_out.note("box cut by a third or more at the image's edge", f"{entry.name}: {entry.boxes[row].label}")
    kept = [box for box, keep in zip(entry.boxes, usable.tolist(), strict=True) if keep]
    areas = tuple(
        box.area if box.area and 0 < box.area < math.inf else area
        for box, area in zip(kept, sides[usable].prod(axis=1).tolist(), strict=True)
    )
    labels, crowd = tuple(box.label for box in kept), tuple(box.crowd for box in kept)
    return Sample(photo, clipped[usable], labels, crowd, areas, captions=captions)


def _usable_captions(captions: Sequence[str], name: str, left_out: LeftOut) -> tuple[str, ...]:
    usable = []
    for caption in map(tidy, captions):
        if not caption:
            left_out.add("empty caption", name)
        elif len(caption) > MAX_CAPTION_LENGTH:
            left_out.add(f"caption over {MAX_CAPTION_LENGTH:,} characters", name)
        else:
            usable.append(caption)
    return tuple(dict.fromkeys(usable))
