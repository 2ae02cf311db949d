"""labelme's layout: a JSON file of shapes per image."""

import math
from contextlib import suppress
from pathlib import Path

import msgspec

from owd_core.data.boxes import bounds
from owd_core.data.left_out import LeftOut
from owd_core.data.listing import Box, Entry
from owd_core.data.text import printable, read_head, read_json, tidy
from owd_core.errors import OwdError


class LabelmeShape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None


class LabelmeFile(msgspec.Struct, rename="camel"):
    shapes: list[LabelmeShape]
    image_path: str = ""
    image_width: float | None = None
    image_height: float | None = None


def holds_boxes(file: Path) -> bool:
    head = read_head(file)
    return b'"shapes"' in head or b'"imageData"' in head


def image_name(file: Path) -> str:
    with suppress(OwdError):
        return read_json(file, LabelmeFile).image_path
    return ""


def read_objects(file: Path, entry: Entry, left_out: LeftOut) -> None:
    try:
        tree = read_json(file, LabelmeFile)
    except OwdError as error:
        left_out.add("labelme file that cannot be parsed", f"{printable(file.name)}: {error.__cause__}")
        entry.lost.add(None)
        return
    entry.declare_size(tree.image_width, tree.image_height)
    for shape in tree.shapes:
        label, points = tidy(shape.label), shape.points
        if shape.shape_type == "circle" and len(points) == 2:
            (x, y), radius = points[0], math.dist(*points)
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        if label and points and shape.shape_type not in ("point", "points", "line", "linestrip"):
            entry.boxes.append(Box(label, bounds(points)))
        else:
            left_out.add("shape that outlines no named object", f"{entry.name}: {label}")
            entry.lost.add(label or None)
