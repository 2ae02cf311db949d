"""Pascal VOC's layout: an XML file per image, and lists of image names under ImageSets/Main."""

import math
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from owd_core.data.folders import find_files
from owd_core.data.listing import Box, Entry, Listing, list_folder, split_names
from owd_core.data.records import Category
from owd_core.data.text import printable, read_data, read_text, tidy
from owd_core.data.vocabulary import checked
from owd_core.errors import OwdError

ANNOTATION_FOLDERS = ("Annotations", "annotations")
IMAGE_FOLDERS = ("JPEGImages", "images")


def dataset_root(path: Path) -> Path:
    return path.parent if path.name in ANNOTATION_FOLDERS else path


def read_boxes(path: Path, images: Path | None, split: str | None, default_split: str) -> Listing:
    root = dataset_root(path)
    labels = next((root / name for name in ANNOTATION_FOLDERS if (root / name).is_dir()), root)
    folder = images or next((root / name for name in IMAGE_FOLDERS if (root / name).is_dir()), root)
    files = {
        printable(file.relative_to(labels).with_suffix("").as_posix()): file
        for file in find_files(labels)
        if file.suffix.lower() == ".xml"
    }
    pictures = defaultdict(list)
    for entry in list_folder(folder):
        pictures[entry.name.rpartition(".")[0]].append(entry)
    listing = Listing()
    chosen = _read_split(root, split, default_split)
    for stem in files if chosen is None else chosen:
        if stem not in files:
            listing.left_out.add("image without an XML file", stem)
            continue
        try:
            tree = ElementTree.fromstring(read_data(files[stem]).lstrip())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            listing.left_out.add("XML file that cannot be parsed", f"{stem}.xml: {error}")
            continue
        listing.entries.append(entry := _match_image(tree, stem, pictures, folder))
        _read_objects(tree, entry, listing)
    if chosen is None:
        used = {entry.name for entry in listing.entries}
        spare = {entry.name for entries in pictures.values() for entry in entries} - used
        listing.left_out.add("image without an XML file", *sorted(spare))
    names = sorted({box.label for entry in listing.entries for box in entry.boxes})
    listing.categories = tuple(checked([Category(name) for name in names], path))
    return listing


def _read_split(root: Path, split: str | None, default: str) -> list[str] | None:
    """The image names in a split, or None for all images."""
    lists = {file.stem: file for file in sorted((root / "ImageSets" / "Main").glob("[!.]*.txt"))}
    name = next((name for name in split_names(split or default) if name in lists), None)
    if name is None and split is None and lists.keys() <= {"default"}:  # CVAT's name for "everything"
        return None
    if name is None:
        choices = ", ".join(sorted(lists, key=len)[:8]) or "it has no ImageSets/Main"
        raise OwdError(f"{root} has no split {split or default!r}. Choose one with --split: {choices}.")
    stems = []
    for line in filter(None, map(str.strip, read_text(lists[name]).split("\n"))):
        stem, _, flag = line.rpartition(" ")  # a per-class list has a flag after each name
        stems.append((stem.strip() if stem and flag in ("-1", "0", "1") and "_" in name else line).replace("\\", "/"))
    return list(dict.fromkeys(stems))


def _match_image(tree: ElementTree.Element, stem: str, pictures: dict[str, list[Entry]], folder: Path) -> Entry:
    """The XML file's own name counts first: `<filename>` goes stale when files are renamed."""
    stated = tree.findtext("filename", "").strip().replace("\\", "/").rpartition("/")[2]
    choices = pictures.get(stem) or pictures.get(stated.rpartition(".")[0])
    if not choices:
        return Entry(folder / f"{stem}.jpg", f"{stem}.jpg")
    best = next((entry for entry in choices if entry.name.rpartition("/")[2] == stated), choices[0])
    return Entry(best.path, best.name)


def _read_objects(tree: ElementTree.Element, entry: Entry, listing: Listing) -> None:
    width, height = _number(tree, "size/width"), _number(tree, "size/height")
    if 0 < width * height < math.inf:
        entry.size = (round(width), round(height))
    for item in tree.findall("object"):
        if not (label := tidy(item.findtext("name", ""))):
            listing.left_out.add("object without a name", entry.name)
            continue
        left, top, right, bottom = (_number(item, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
        if right > left and bottom > top:  # VOC counts pixels from 1; a stray click stays empty
            left, top = left - 1, top - 1
        difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
        entry.boxes.append(Box(label, (left, top, right, bottom), crowd=difficult))


def _number(element: ElementTree.Element, path: str) -> float:
    try:
        return float(element.findtext(path, "").replace(",", "."))
    except ValueError:
        return math.nan
