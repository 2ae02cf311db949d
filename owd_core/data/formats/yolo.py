"""YOLO's layout: a text file per image, with a row per object in shares of the upright image's sides."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

from owd_core.data.boxes import Corners, bounds
from owd_core.data.images import is_image
from owd_core.data.left_out import LeftOut
from owd_core.data.listing import Box, Entry
from owd_core.data.names import unnumbered
from owd_core.data.records import Category
from owd_core.data.splits import SplitChoice, kind_of
from owd_core.data.text import printable, read_head, read_lines, read_text, read_yaml, to_number
from owd_core.data.vocabulary import checked
from owd_core.errors import OwdError

SUFFIXES = (".yaml", ".yml", ".data")
NAME_FILES = ("classes.txt", "labels.txt", "*.names", "*.labels", "labels/classes.txt", "labels/labels.txt")
NOT_SPLITS = ("path", "names", "nc", "classes", "download", "backup", "eval", "kpt_shape", "flip_idx", "channels")
MAX_KEYPOINT_OVERHANG = 0.1  # of the box's side: landmarks lie on their object, give or take this


@dataclass(frozen=True)
class Config:
    """Ultralytics' YAML file, Darknet's `.data` file, or a bare list of class names."""

    file: Path
    settings: dict[str, Any]

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """A dataset's own. One split's folder has it in its parent."""
        for home in (folder, folder.parent) if (folder / "labels").is_dir() else (folder,):
            for pattern in ("data.y*ml", "dataset.y*ml", "*.yaml", "*.yml", "*.data", *NAME_FILES):
                files = [file for file in home.glob(pattern) if not file.name.startswith(".") and file.is_file()]
                files = [file for file in files if file.suffix not in SUFFIXES or b"names" in read_head(file)]
                if len(files) == 1:
                    return cls.read(files[0])
        return None

    @classmethod
    def read(cls, file: Path) -> Self:
        if file.suffix.lower() == ".data":
            settings: Any = dict(re.findall(r"(?m)^\s*(\w+)\s*=\s*(.*?)\s*$", read_text(file)))
            config = cls(file, settings)
            return cls(file, settings | cls.read(config.locate(settings.get("names"), None)[0]).settings)
        if file.suffix.lower() not in SUFFIXES:
            return cls(file, {"names": unnumbered(read_lines(file))})
        settings = read_yaml(file)
        return cls(file, settings if isinstance(settings, dict) else {})

    def categories(self) -> dict[int, Category]:
        names = self.settings.get("names")
        if isinstance(names, list):
            names = dict(enumerate(names))
        pairs = [(str(number), name) for number, name in names.items()] if isinstance(names, dict) else []
        if not (pairs and all(number.isdecimal() and isinstance(name, str) for number, name in pairs)):
            raise OwdError(f"{self.file} needs `names`: a list of class names, or a map from 0, 1, ... to names.")
        categories = checked([Category(name, id=int(number)) for number, name in pairs], self.file)
        return {category.id or 0: category for category in sorted(categories, key=lambda each: each.id or 0)}

    def splits(self) -> dict[str, Any]:
        """What is written under each key that is named for a split, or that points to something on disk."""
        return {
            key: written
            for key, written in self.settings.items()
            if written and key not in NOT_SPLITS and (kind_of(key) or self._find(written))
        }

    def locate(self, written: object, images: Path | None) -> list[Path]:
        """The paths that are written under a key. With `images`, none unless they are lists or lie within it."""
        items = written if isinstance(written, list) else [written]
        places = [place for item in items if (place := self._find(item))]
        if images:
            fit = len(places) == len(items) and all(each.is_file() or each.is_relative_to(images) for each in places)
            return places if fit else []
        if len(places) < len(items):
            missing = next(item for item in items if not self._find(item))
            raise OwdError(f"{self.file} points to {missing!r}, which does not exist. Correct it, or pass --images.")
        return places

    def _find(self, written: object) -> Path | None:
        """Roboflow writes `../train/images` for a folder beside the file, Darknet `data/`, others absolute paths."""
        text, home = os.fsdecode(str(written).replace("\\", "/").encode()), self.file.parent
        parts = text.split("/")
        bases = [home / str(self.settings.get("path", "")).replace("\\", "/"), home]
        choices = [base / text.removeprefix("../") for base in bases] + [base / text for base in bases]
        choices += [home.joinpath(*parts[cut:]) for cut in range(1, len(parts) - (not Path(text).suffix))]
        place = next(filter(os.path.exists, choices), None)
        return place and Path(os.path.normpath(place))


def find_lists(folder: Path, choice: SplitChoice) -> list[Path]:
    """The split's list of images, where files such as `train.txt` and `valid.txt` are all that declares splits."""
    lists = {file.stem: file for file in folder.glob("[!.]*.txt") if kind_of(file.stem)}
    lists = {name: file for name, file in lists.items() if any(is_image(Path(x)) for x in read_lines(file)[:1])}
    return [lists[choice.among(lists) or ""]] if lists else []


def label_folder(folder: Path) -> Path:
    """The last `images` in the path becomes `labels`."""
    for parent in (folder, *folder.parents):
        if parent.name == "images":
            return parent.with_name("labels") / folder.relative_to(parent)
    return folder


def holds_boxes(file: Path) -> bool:
    return bool(re.search(rb"(?m)^\W*[\d.]+([ \t,;]+[-\d.e]+){4}", read_head(file)))


@dataclass
class RowReader:
    """Reads all of a split's label files, as only together do they tell polygons from boxes with further columns."""

    categories: dict[int, Category]
    left_out: LeftOut
    keypoints: bool
    rows: list[tuple[Entry, str, tuple[float, ...]]] = field(default_factory=list)

    def add(self, file: Path, entry: Entry) -> None:
        seen = set()
        for line, row in enumerate(read_text(file).split("\n"), 1):
            cells = re.split(r"[,;]?\s+|;" if re.search(r"\s", row.strip()) else "[,;]", row.strip())
            if not row.strip() or row.lstrip().startswith("#"):
                continue
            number, *values = numbers = tuple(map(to_number, cells))
            where = f"{printable(file.name)}, line {line}"
            if len(values) < 4 or any(value != value for value in numbers):
                self.left_out.add("row that is not a class and a box or polygon", where)
                entry.lost.add(None)
            elif not number.is_integer() or int(number) not in self.categories:
                self.left_out.add("box of an unlisted class", f"{where}: {cells[0]}")
                entry.lost.add(None)
            elif numbers in seen:
                self.left_out.add("repeated row", where)
            else:
                seen.add(numbers)
                self.rows.append((entry, self.categories[int(number)].name, numbers[1:]))

    def finish(self) -> None:
        long = [values for *_, values in self.rows if len(values) > 5]
        boxes_first = self.keypoints or (len(set(map(len, long))) == 1 and _start_with_boxes(long))
        if long and boxes_first and not self.keypoints:
            self.left_out.note(
                "label row read as a box and further columns, not as a polygon",
                *(entry.name for entry, _, values in self.rows if len(values) > 5),
            )
        for entry, label, values in self.rows:
            # A polygon's odd last number is a confidence.
            polygon = len(values) > 5 and not boxes_first
            xyxy = bounds(zip(values[::2], values[1::2], strict=False)) if polygon else _corners(*values[:4])
            entry.boxes.append(Box(label, xyxy))
            entry.normalised = True


def _corners(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _start_with_boxes(rows: Sequence[Sequence[float]]) -> bool:
    """Whether rows of one length go on after a box with keypoints, a track id or the like."""

    def keypoints(values: Sequence[float]) -> bool:
        x, y, width, height, *rest = values
        reach = 0.5 + MAX_KEYPOINT_OVERHANG
        for step in (2, 3):  # the third number is a visibility
            points = [point for point in zip(rest[::step], rest[1::step], strict=False) if max(point) > 0]
            inside = all(abs(px - x) <= reach * width and abs(py - y) <= reach * height for px, py in points)
            if len(rest) % step == 0 and inside:
                return True
        return False

    def counters(values: Sequence[float]) -> bool:
        return max(values[:4]) <= 1 and any(value >= 2 and value.is_integer() for value in values[4:])

    def fits(values: Sequence[float]) -> bool:
        return all(-0.05 <= edge <= 1.05 for edge in _corners(*values[:4]))

    if any(map(counters, rows)):
        return True
    if len(rows[0]) == 6:  # too few for most outlines: a confidence and a track id, or a triangle
        return all(fits(values) and (values[5].is_integer() or values[4].is_integer()) for values in rows)
    # Four corners are an oriented box, which can pass for two keypoints.
    return len(rows[0]) not in (8, 9) and sum(fits(row) and keypoints(row) for row in rows) >= 0.9 * len(rows)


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
