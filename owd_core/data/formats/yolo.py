"""YOLO's layout: a text file per image, with a row per object in shares of the upright image's sides."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from owd_core.data.images import is_image
from owd_core.data.listing import Box, Entry, Listing, Locator, list_folder, split_names
from owd_core.data.records import Category
from owd_core.data.text import printable, read_text, read_yaml
from owd_core.data.vocabulary import checked, merge
from owd_core.errors import OwdError

NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml", "classes.txt", "obj.names", "labels/classes.txt")


def find_names(folder: Path) -> Path | None:
    """The file that names a YOLO folder's classes. One split's folder has it in its parent."""
    for home in (folder, folder.parent) if (folder / "labels").is_dir() else (folder,):
        for name in NAME_FILES:
            if (home / name).is_file():
                return home / name
    configs = [*folder.glob("[!.]*.yaml"), *folder.glob("[!.]*.yml")]
    return configs[0] if len(configs) == 1 and "names" in read_text(configs[0]) else None


def read_boxes(path: Path, images: Path | None, split: str) -> Listing:
    file, config = _read_config(path)
    categories = _read_categories(config, file)
    listing = Listing(categories=merge(categories.values()), normalised=True)
    home = path if path.is_dir() else path.parent
    places = [images] if images else image_places(path, split)
    labelled = 0
    for place in places:
        for entry in list_folder(place) if place.is_dir() else _read_list(place):
            listing.entries.append(entry)
            choices = [_label_of(entry.path), entry.path.with_suffix(".txt")]
            if images:
                relative = entry.path.relative_to(images).with_suffix(".txt")
                choices = [home / "labels" / split / relative, home / "labels" / relative, home / relative, *choices]
            # An image with no label file, like one with an empty file, shows none of the classes.
            if label := next(filter(os.path.isfile, choices), None):
                labelled += 1
                _read_rows(label, entry, categories, "kpt_shape" in config, listing)
    if listing.entries and not labelled:
        raise OwdError(
            f"No image of {path} has a label file, such as {_label_of(listing.entries[0].path)}. "
            "If they have no boxes, add them as `images`."
        )
    return listing


def image_places(path: Path, split: str) -> list[Path]:
    """The folders, or lists of files, that hold a split's images."""
    file, config = _read_config(path)
    home = path if path.is_dir() else path.parent
    whole = home / "images" if (home / "images").is_dir() else home
    if not file.is_relative_to(home):  # one split's own folder
        return [whole]
    bases = [home / str(config.get("path", "")).replace("\\", "/"), home]
    for name in split_names(split):
        if written := config.get(name):
            return [_find_place(item, bases, file) for item in (written if isinstance(written, list) else [written])]
    for name in split_names(split):
        for place in (home / name / "images", home / "images" / name, home / name, home / f"obj_{name}_data"):
            if place.is_dir():
                return [place]
    stated = [name for name in ("train", "val", "test") if config.get(name) or (home / "images" / name).is_dir()]
    if stated or split not in ("train", "val") or (home / "train").is_dir():
        choices = ", ".join(stated) or "train"
        raise OwdError(f"{file} has no split {split!r}. Choose one with --split: {choices}.")
    return [whole]


def label_folder(folder: Path) -> Path:
    """The last `images` in the path becomes `labels`."""
    for parent in (folder, *folder.parents):
        if parent.name == "images":
            return parent.with_name("labels") / folder.relative_to(parent)
    return folder


def _label_of(image: Path) -> Path:
    return label_folder(image.parent) / f"{image.stem}.txt"


def _find_place(written: object, bases: Sequence[Path], file: Path) -> Path:
    """Roboflow writes `../train/images` for a folder beside the file. Others write absolute paths."""
    text = os.fsdecode(str(written).replace("\\", "/").encode())
    parts = text.split("/")
    choices = [base / text.removeprefix("../") for base in bases] + [base / text for base in bases]
    choices += [bases[-1].joinpath(*parts[cut:]) for cut in range(1, len(parts) - 1)]
    if place := next(filter(os.path.exists, choices), None):
        return place
    raise OwdError(f"{file} points to {written!r}, which does not exist. Correct it, or pass --images.")


def _read_config(path: Path) -> tuple[Path, dict[str, Any]]:
    file = (find_names(path) if path.is_dir() else path) or path / "data.yaml"
    if file.suffix.lower() not in (".yaml", ".yml"):
        return file, {"names": read_text(file).rstrip().split("\n")}
    config = read_yaml(file)
    return file, config if isinstance(config, dict) else {}


def _read_categories(config: dict[str, Any], file: Path) -> dict[int, Category]:
    names = config.get("names")
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not (names and isinstance(names, dict) and all(k.isdecimal() and isinstance(v, str) for k, v in names.items())):
        raise OwdError(f"{file} needs `names`: a list of class names, or a map from 0, 1, ... to names.")
    categories = checked([Category(name, id=int(number)) for number, name in names.items()], file)
    return dict(sorted(zip(map(int, names), categories, strict=True), key=lambda pair: pair[0]))


def _read_list(file: Path) -> list[Entry]:
    if is_image(file):
        return [Entry(file, printable(file.name))]
    locator = Locator([file.parent])
    return [locator.entry(line) for line in read_text(file).split("\n") if line.strip()]


def _read_rows(file: Path, entry: Entry, categories: dict[int, Category], keypoints: bool, listing: Listing) -> None:
    rows = [(line, row.split()) for line, row in enumerate(read_text(file).split("\n"), 1) if row.strip()]
    seen = set()
    for line, cells in rows:
        where = f"{printable(file.name)}, line {line}"
        try:
            number, *values = numbers = tuple(map(float, cells))
            xyxy = _to_xyxy(values[:4] if keypoints else values)
        except ValueError:
            listing.left_out.add("row that is not a class and a box or polygon", where)
            continue
        if not number.is_integer() or int(number) not in categories:
            listing.left_out.add("box of an unlisted class", f"{where}: {cells[0]}")
        elif numbers in seen:
            listing.left_out.add("repeated row", where)
        else:
            seen.add(numbers)
            entry.boxes.append(Box(categories[int(number)].name, xyxy))


def _to_xyxy(values: Sequence[float]) -> tuple[float, float, float, float]:
    """From a centre and size, perhaps with a confidence after them, or from a polygon's corners."""
    if len(values) in (4, 5):
        x, y, width, height = values[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    xs, ys = zip(*zip(values[::2], values[1::2], strict=True), strict=True)
    if len(xs) < 3:
        raise ValueError("too few corners")
    return min(xs), min(ys), max(xs), max(ys)


def write_labels(file: Path, boxes: Iterable[tuple[int, Sequence[float]]], width: int, height: int) -> None:
    rows = (
        f"{number} {(left + right) / 2 / width:.7f} {(top + bottom) / 2 / height:.7f} "
        f"{(right - left) / width:.7f} {(bottom - top) / height:.7f}\n"
        for number, (left, top, right, bottom) in boxes
    )
    file.parent.mkdir(exist_ok=True)
    file.write_bytes("".join(rows).encode())


def write_config(file: Path, names: Sequence[str]) -> None:
    config = {"train": "images", "nc": len(names), "names": dict(enumerate(names))}
    file.write_bytes(yaml.safe_dump(config, allow_unicode=True, sort_keys=False, encoding="utf-8"))
