"""Pascal VOC's layout: an XML file per image, and lists of image names under ImageSets/Main."""

import math
import re
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element

from owd_core.data.boxes import Corners, bounds, rotated
from owd_core.data.left_out import LeftOut
from owd_core.data.listing import Box, Entry
from owd_core.data.text import printable, read_head, read_lines, read_xml, tidy, to_number
from owd_core.errors import OwdError

IMAGE_FOLDERS = ("JPEGImages", "images", "data")


def find_splits(root: Path) -> dict[str, Path]:
    files = sorted(root.glob("ImageSets/Main/[!.]*.txt")) or sorted(root.glob("ImageSets/[!.]*.txt"))
    return {file.stem: file for file in files}


def read_split(file: Path) -> list[str]:
    """The names in a list. That of a single class has a flag after each."""
    lines = (re.sub(r"\s+(-1|0|1)$", "", line) if "_" in file.stem else line for line in read_lines(file))
    return list(dict.fromkeys(line.replace("\\", "/") for line in lines))


def holds_boxes(file: Path) -> bool:
    return bool(re.search(rb"<annotation\b", read_head(file)))


def image_name(file: Path) -> str:
    with suppress(OwdError):
        return read_xml(file).findtext("filename", "").strip()
    return ""


def read_objects(file: Path, entry: Entry, left_out: LeftOut) -> None:
    try:
        tree = read_xml(file)
    except OwdError as error:
        left_out.add("XML file that cannot be parsed", f"{printable(file.name)}: {error.__cause__}")
        entry.lost.add(None)
        return
    if tree.tag != "annotation":
        left_out.add("label file in an unknown format", printable(file.name))
        entry.lost.add(None)
    entry.declare_size(_number(tree, "size/width"), _number(tree, "size/height"))
    for item in tree.findall("object"):
        if not (label := tidy(item.findtext("name", ""))):
            left_out.add("object without a name", entry.name)
            entry.lost.add(None)
            continue
        difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
        angle = _number(item, "attributes/attribute[name='rotation']/value")  # CVAT's
        boxes = [rotated(_corners(box), angle) for box in item.findall("bndbox")] or [_outline(item)]
        entry.boxes += [Box(label, box, crowd=difficult) for box in boxes]


def _corners(box: Element) -> Corners:
    left, top, right, bottom = (_number(box, edge) for edge in ("xmin", "ymin", "xmax", "ymax"))
    if right > left and bottom > top and max(right, bottom) > 1:  # VOC counts pixels from 1; a click stays empty
        left, top = left - 1, top - 1
    return left, top, right, bottom


def _outline(item: Element) -> Corners:
    """The bounds of a polygon as LabelMe's web tool writes it; not numbers, if the object has none."""
    points = [(_number(point, "x"), _number(point, "y")) for point in item.findall("polygon/pt")]
    return bounds(points or [(math.nan, math.nan)])


def _number(element: Element, path: str) -> float:
    return to_number(element.findtext(path, ""))
