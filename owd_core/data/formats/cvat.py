"""CVAT's own export, "CVAT for images": one XML file with the shapes of every image."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from owd_core.data.boxes import Corners, bounds, rotated
from owd_core.data.listing import Box, Listing, Locator, image_folders
from owd_core.data.records import Category
from owd_core.data.splits import SplitChoice
from owd_core.data.text import read_xml, tidy, to_number
from owd_core.data.vocabulary import checked, merge
from owd_core.errors import OwdError


def read_boxes(file: Path, images: Path | None, choice: SplitChoice) -> Listing:
    """A project's export holds all of its subsets."""
    tree, listing = read_xml(file), Listing()
    if tree.find("track") is not None:
        raise OwdError(f'{file} is "CVAT for video", which is not read. Export it as "CVAT for images".')
    subsets = {subset for image in tree.findall("image") if (subset := image.get("subset"))}
    subset = choice.among(subsets) if len(subsets) > 1 or choice.asked else next(iter(subsets), None)
    folders = image_folders(file, images)
    locator = Locator([folder / subset for folder in folders if subset and (folder / subset).is_dir()] + folders)
    for image in tree.findall("image"):
        if image.get("subset", subset) != subset:
            continue
        listing.entries.append(entry := locator.entry(image.get("name", "")))
        entry.declare_size(*_numbers(image, "width", "height"))
        for shape in image.iterfind("*[@label]"):
            label = tidy(shape.get("label", ""))
            if corners := _corners(shape):
                entry.boxes.append(Box(label, rotated(corners, *_numbers(shape, "rotation"))))
            elif shape.tag != "tag":
                listing.left_out.add("shape that outlines no named object", f"{entry.name}: {label}")
                entry.lost.add(label)
    names = [name.text or "" for name in tree.findall("meta/*/labels/label/name")]
    names += sorted({box.label for entry in listing.entries for box in entry.boxes})
    listing.categories = merge(checked([Category(name) for name in names], file))
    return listing


def _corners(shape: Element) -> Corners | None:
    if shape.tag == "box":
        return bounds([_numbers(shape, "xtl", "ytl"), _numbers(shape, "xbr", "ybr")])
    if shape.tag == "ellipse":
        x, y, across, down = _numbers(shape, "cx", "cy", "rx", "ry")
        return x - across, y - down, x + across, y + down
    if shape.tag == "mask":
        x, y, width, height = _numbers(shape, "left", "top", "width", "height")
        return x, y, x + width, y + height
    if shape.tag == "polygon":
        values = [*map(to_number, re.split("[,;]", shape.get("points", ""))), math.nan]
        return bounds(zip(values[::2], values[1::2], strict=False))
    return None


def _numbers(element: Element, *attributes: str) -> list[float]:
    return [to_number(element.get(name, "")) for name in attributes]
