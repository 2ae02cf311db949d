"""What a format's reader hands over: a source's claims about its images, before any image is opened."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from owd_core.data.images import find_images
from owd_core.data.left_out import LeftOut
from owd_core.data.records import Category
from owd_core.data.text import printable

VALIDATION = ("val", "valid", "validation")
FOREIGN = re.compile(r"/|\.\./|[A-Za-z]:/|[a-z0-9]+://")  # a path or address from another machine


class Box(NamedTuple):
    label: str
    xyxy: tuple[float, float, float, float]
    crowd: bool = False
    area: float | None = None


@dataclass(slots=True)
class Entry:
    path: Path
    name: str
    id: int | str | None = None
    size: tuple[int, int] | None = None  # width and height, where the source declares them
    boxes: list[Box] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)
    exhaustive: frozenset[str] | None = None  # where the source states it for this image


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    categories: tuple[Category, ...] = ()
    left_out: LeftOut = field(default_factory=LeftOut)
    normalised: bool = False  # boxes are shares of the upright image's sides, not pixels


def list_folder(folder: Path) -> list[Entry]:
    return [Entry(file, printable(file.relative_to(folder).as_posix())) for file in find_images(folder)]


def split_names(split: str) -> tuple[str, ...]:
    """A split's name, then the names that other tools give it."""
    return (split, *VALIDATION) if split in VALIDATION else (split,)


def image_folders(file: Path, images: Path | None) -> list[Path]:
    """Where the images that an annotation file names may be, likeliest first."""
    folders = [images or file.parent, (images or file.parent) / "images"]
    if not images and file.parent.name.lower() == "annotations":  # as COCO and CVAT lay them out
        top, subset = file.parent.parent, file.stem.rpartition("_")[2]
        folders += [top / "images" / subset, top / "images", top / subset]
    return folders[:1] + [folder for folder in folders[1:] if folder.is_dir()]


class Locator:
    """Finds the file behind a name that may have been written on another machine."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = folders
        self.claimed: dict[Path, str] = {}

    def entry(self, written: str) -> Entry:
        """An image that cannot be found keeps its expected path, and is reported when that is read."""
        name = written.strip().replace("\\", "/").replace("\0", "").removeprefix("./")
        native = os.fsdecode(name.encode())
        # macOS and other systems compose the accents in file names differently.
        spellings = (os.fsdecode(unicodedata.normalize(form, name).encode()) for form in ("NFC", "NFD"))
        for path in (folder / text for text in chain([native], spellings) for folder in self.folders):
            if os.path.isfile(path):  # noqa: PTH113 - unlike Path's, it is False for an overlong name
                return Entry(path, name)
        for path in self._shortened(native):
            # Two names that differ only in what was cut off must not land on one file.
            if os.path.isfile(path) and self.claimed.setdefault(path, name) == name:  # noqa: PTH113
                return Entry(path, name)
        return Entry(self.folders[0] / native, name)

    def _shortened(self, name: str) -> Iterator[Path]:
        parts = name.split("/")
        for cut in range(1, len(parts)):
            for folder in self.folders:
                if FOREIGN.match(name) or list(folder.parts[-cut:]) == parts[:cut]:
                    yield folder.joinpath(*parts[cut:])
