"""Tables with a row per box: Open Images' CSV, in shares of the image, and TensorFlow's, in pixels."""

import csv
from pathlib import Path

from owd_core.data.delimited import read_table
from owd_core.data.listing import IMAGE_COLUMNS, Box, Entry, Listing, Locator, image_folders, list_folder
from owd_core.data.records import Category
from owd_core.data.text import read_lines, tidy, to_number
from owd_core.data.vocabulary import checked
from owd_core.errors import OwdError

EDGES = ("xmin", "ymin", "xmax", "ymax")
LABEL_COLUMNS = ("labelname", "class", "classname", "label", "category", "name")


def read_boxes(file: Path, images: Path | None) -> Listing:
    listing, folders = Listing(), image_folders(file, images)
    locator, entries = Locator(folders), dict[str, Entry]()
    by_id: dict[str, Entry] | None = None
    absent, descriptions = set(), _descriptions(file)
    for _, cells in read_table(file, (*IMAGE_COLUMNS, "imageid"), LABEL_COLUMNS, *([edge] for edge in EDGES)):
        row = dict(cells)
        name, label = (next(filter(None, map(row.get, keys)), "") for keys in (IMAGE_COLUMNS, LABEL_COLUMNS))
        if name:
            entry = entries.get(name) or entries.setdefault(name, locator.entry(name))
            entry.declare_size(to_number(row.get("width", "")), to_number(row.get("height", "")))
        else:  # Open Images' tables cover millions of photos, of which people download a few
            if by_id is None:
                by_id = {entry.path.stem: entry for folder in folders[::-1] for entry in list_folder(folder)}
            if (name := row.get("imageid", "")) not in by_id:
                absent.add(name)
                continue
            entry = entries.setdefault(name, by_id[name])
        if label.startswith(("/m/", "/g/")) and label not in descriptions:
            raise OwdError(f"{file} has the class {label}. Put Open Images' class descriptions CSV beside it.")
        if label:  # a row without one stands for an image with no object
            left, top, right, bottom = (to_number(row.get(edge, "")) for edge in EDGES)
            crowd = row.get("isgroupof") == "1"
            entry.boxes.append(Box(tidy(descriptions.get(label, label)), (left, top, right, bottom), crowd))
        elif row.get("xmin"):
            listing.left_out.add("object without a name", entry.name)
            entry.lost.add(None)
        if "labelname" in row:  # Open Images boxes only the classes that were verified in a photo
            entry.normalised, entry.exhaustive = True, frozenset(box.label for box in entry.boxes)
    if absent and not entries:
        raise OwdError(f"{file} names images, such as {min(absent)}, that are not in {folders[0]}. Pass --images.")
    listing.left_out.add("image that is not on disk", *sorted(absent))
    listing.entries = list(entries.values())
    names = sorted({box.label for entry in listing.entries for box in entry.boxes})
    listing.categories = tuple(checked([Category(name) for name in names], file))
    return listing


def _descriptions(file: Path) -> dict[str, str]:
    """Open Images' names for its class ids, from beside the table or from FiftyOne's `metadata/`."""
    folders = (file.parent, file.parent.parent, file.parent.parent / "metadata")
    tables = (table for folder in folders for table in sorted(folder.glob("*class[e-]*.csv")) if table != file)
    return {row[0]: row[1] for table in tables for row in csv.reader(read_lines(table)) if row[1:]}
