"""Which classes are fully boxed in each image: the rule for a source, and the record that exports carry."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import msgspec

from owd_core.data.listing import Entry, Listing
from owd_core.data.parquet import VERSION, check_version
from owd_core.data.records import Role
from owd_core.data.text import read_json

RECORD_FILE = "fully_boxed.json"


class ImageGroup(msgspec.Struct):
    classes: frozenset[str]
    images: list[str]


class FullyBoxedFile(msgspec.Struct):
    version: int
    groups: list[ImageGroup] = []


def write_record(folder: Path, classes: Mapping[str, frozenset[str]]) -> None:
    """Write each image's fully boxed classes among the images, where a labelling tool leaves them alone."""
    images: dict[frozenset[str], list[str]] = {}
    for name, names in classes.items():
        images.setdefault(names, []).append(name)
    groups = [{"classes": sorted(names), "images": files} for names, files in images.items()]
    (folder / RECORD_FILE).write_bytes(json.dumps({"version": VERSION, "groups": groups}).encode())


def read_record(folder: Path) -> dict[str, frozenset[str]]:
    file = folder / RECORD_FILE
    if not file.is_file():
        return {}
    record = read_json(file, FullyBoxedFile)
    check_version(file, record.version)
    return {name: group.classes for group in record.groups for name in group.images}


def fully_boxed(listing: Listing, role: Role, boxed: frozenset[str]) -> Callable[[Entry], frozenset[str]]:
    """A function from an entry to its fully boxed classes. `boxed` are those with a box anywhere in the source."""
    listed = frozenset(category.name for category in listing.categories)
    record_in = cache(read_record)
    shared = cache(listed.intersection)  # also makes equal sets one object

    def classes_of(entry: Entry) -> frozenset[str]:
        if role not in ("train", "val") or None in entry.lost:
            return frozenset()
        stated = record_in(entry.path.parent).get(entry.path.name, entry.exhaustive)
        classes = shared(stated) if stated is not None else listed if role == "val" else boxed
        return shared(classes - entry.lost) if entry.lost else classes

    return classes_of
