"""What a format's reader hands over: a source's claims about its images, before any image is opened."""

import math
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from owd_core.data.images import find_images
from owd_core.data.left_out import LeftOut
from owd_core.data.records import Category
from owd_core.data.text import printable

IMAGE_COLUMNS = (
    *("filename", "imagepath", "imagename", "imagefile", "imagefilename"),
    *("image", "filepath", "path", "file", "img", "photo"),
)
LOCAL_FILES = re.compile(r".*/data/local-files/?\?d=")  # how Label Studio addresses a file on its server's disk
FOREIGN = re.compile(r"/|\.\./|data/|[A-Za-z]:/|[a-z0-9]+://")  # a path or address from another machine


class Box(NamedTuple):
    """One object as a source states it, in the source's own units."""

    label: str
    xyxy: tuple[float, float, float, float]
    crowd: bool = False
    area: float | None = None


@dataclass(slots=True)
class Entry:
    """One image of a source, with what the source says of it."""

    path: Path
    name: str
    id: int | str | None = None
    size: tuple[int, int] | None = None  # width and height, where the source declares them
    boxes: list[Box] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)
    exhaustive: frozenset[str] | None = None  # where the source states it for this image
    lost: set[str | None] = field(default_factory=set)  # the classes of labels that could not be read; None: any
    normalised: bool = False  # boxes are shares of the upright image's sides, not pixels

    def declare_size(self, width: float | None, height: float | None) -> None:
        if width and height and 0 < width * height < math.inf:
            self.size = (round(width), round(height))


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    categories: tuple[Category, ...] = ()
    left_out: LeftOut = field(default_factory=LeftOut)


def list_folder(folder: Path) -> list[Entry]:
    return [Entry(file, printable(file.relative_to(folder).as_posix())) for file in find_images(folder)]


def image_folders(file: Path, images: Path | None) -> list[Path]:
    """Where the images that an annotation file names may be, likeliest first."""
    home = images or file.parent
    words = file.stem.split("_")
    subsets = ["_".join(words[start:]) for start in range(len(words))]  # of `instances_batch_1`
    tops = [home]
    if not images and file.parent.name.lower() in ("annotations", "labels"):  # as COCO, CVAT and FiftyOne have it
        tops.append(file.parent.parent)
    folders = [top / inner / subset for top in tops for inner in ("images", "") for subset in subsets]
    folders += [top / inner for top in tops for inner in ("images", "data")]
    folders += [] if images else sorted(home.glob("[Ff]lick*/"))
    return [home, *filter(os.path.isdir, folders)]


class Locator:
    """Finds the file behind a name that may have been written on another machine."""

    def __init__(self, folders: Sequence[Path], any_prefix: bool = False) -> None:
        """With `any_prefix`, even a relative name may start with folders that are not here."""
        self.folders, self.any_prefix = folders, any_prefix
        self.claimed: dict[Path, str] = {}

    def entry(self, written: str) -> Entry:
        """An image that cannot be found keeps its expected path, and is reported when that is read."""
        address = LOCAL_FILES.match(written)
        written = unquote(written[address.end() :]) if address else written
        name = written.strip().replace("\\", "/").replace("\0", "").removeprefix("./")
        native = os.fsdecode(name.encode())
        # macOS and other systems compose the accents in file names differently.
        spellings = (os.fsdecode(unicodedata.normalize(form, name).encode()) for form in ("NFC", "NFD"))
        for path in (folder / text for text in chain([native], spellings) for folder in self.folders):
            if os.path.isfile(path):  # noqa: PTH113 - unlike Path's, it is False for an overlong name
                return Entry(path, name)
        for path in self._shortened(native, bool(address) or self.any_prefix):
            # Two names that differ only in what was cut off must not land on one file.
            if os.path.isfile(path) and self.claimed.setdefault(path, name) == name:  # noqa: PTH113
                return Entry(path, name)
        return Entry(self.folders[0] / native, name)

    def _shortened(self, name: str, foreign: bool) -> Iterator[Path]:
        parts = name.split("/")
        for cut in range(1, len(parts)):
            for folder in self.folders:
                if foreign or FOREIGN.match(name) or list(folder.parts[-cut:]) == parts[:cut]:
                    yield folder.joinpath(*parts[cut:])
