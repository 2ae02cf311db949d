"""A source is something that the user added. Its snapshot is the workspace's own checked copy of it."""

import hashlib
import json
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, get_args

from owd_core.data import formats
from owd_core.data.archives import unpacked
from owd_core.data.checks import size_fault, source_fault, to_samples
from owd_core.data.folders import walk
from owd_core.data.formats.captions import SIDECAR_SUFFIXES, TABLE_SUFFIXES
from owd_core.data.fully_boxed import fully_boxed
from owd_core.data.images import SUFFIXES, UNSUPPORTED_SUFFIXES, UnreadableImage
from owd_core.data.joining import pool
from owd_core.data.left_out import LeftOut
from owd_core.data.listing import Entry, Listing
from owd_core.data.parquet import VERSION, check_version
from owd_core.data.records import Dataset, Role, Sample
from owd_core.data.shards import INDEX_FILE, Packer, Picture, inspect, read_index
from owd_core.data.summary import Summary
from owd_core.data.tables import read_categories, write_dataset
from owd_core.data.text import printable, read_json
from owd_core.data.vocabulary import respellings, respelt
from owd_core.errors import OwdError
from owd_core.progress import Progress

WATCHED = (
    *(*SUFFIXES, *UNSUPPORTED_SUFFIXES, *TABLE_SUFFIXES, *SIDECAR_SUFFIXES),
    *(".xml", ".yaml", ".yml", ".data", ".names", ".labels", ".tar"),
)


@dataclass(frozen=True)
class Source:
    role: Role
    path: Path
    images: Path | None = None
    split: str | None = None

    def __post_init__(self) -> None:
        if self.role not in get_args(Role):
            raise OwdError(f"There is no role {self.role!r}. Choose from {', '.join(get_args(Role))}.")

    @property
    def key(self) -> str:
        """The name of the snapshot's folder. Adding the same path and split again replaces the source."""
        words = re.findall(r"[a-z0-9]+", f"{self.path.stem} {self.split or ''}".lower())
        digest = hashlib.sha256(os.fsencode(f"{self.path.as_posix()}\0{self.split or ''}")).hexdigest()
        return f"{'-'.join(words)[:40] or 'source'}-{digest[:8]}"


@dataclass(frozen=True)
class SnapshotInfo:
    """What a snapshot's `source.json` says of it."""

    version: int
    name: str
    order: int  # within its role: a later source corrects an earlier one
    listed: int  # images
    unreadable: int


def snapshots(workspace: Path, role: str) -> dict[Path, SnapshotInfo]:
    """A role's snapshot folders, oldest first."""
    found = {}
    for file in sorted((workspace / "data" / role).glob("*/source.json")):
        check_version(file, read_json(file, dict[str, Any])["version"])
        found[file.parent] = read_json(file, SnapshotInfo)
    return dict(sorted(found.items(), key=lambda item: item[1].order))


def fingerprint(source: Source) -> str:
    """A digest that changes when one of the source's files does. It reads names, sizes and times only."""
    _require(source)
    digest = hashlib.sha256(str(VERSION).encode())  # so that sources are read again by newer readers
    for place in formats.places(source.role, source.path, source.images, source.split):
        watched = (
            f"{parent}/{name}" for parent, names in walk(place) for name in names if name.lower().endswith(WATCHED)
        )
        for file in [str(place)] if place.is_file() else watched:
            with suppress(OSError):
                status = os.stat(file)  # noqa: PTH116 - there may be a million, and a Path for each is slow
                digest.update(os.fsencode(f"{file}\0{status.st_size}\0{status.st_mtime_ns}\0"))
    return digest.hexdigest()


def snapshot(source: Source, workspace: Path, progress: Progress | None = None) -> Summary:
    """Read and check a source, and write data/ROLE/KEY. If that fails, the folder stays as it was."""
    _require(source)
    if source.path.resolve() == workspace.resolve():
        raise OwdError(f"{source.path} is the workspace itself. Put the data in a folder of its own.")
    (workspace / ".owd").mkdir(parents=True, exist_ok=True)
    folder = workspace / "data" / source.role / source.key
    others = snapshots(workspace, source.role)
    order = others[folder].order if folder in others else max((m.order for m in others.values()), default=0) + 1
    with tempfile.TemporaryDirectory(dir=workspace / ".owd", prefix="add-") as scratch:
        temporary = Path(scratch) / "new"
        temporary.mkdir()
        listing = _read(source, Path(scratch) / "unpacked")
        dataset, unreadable = _copy(source, listing, workspace, Packer(temporary, folder), progress or Progress())
        dataset = _in_known_spelling(dataset, workspace, folder, listing.left_out)
        summary = Summary.of(dataset, listing.left_out)
        _refuse_if_useless(source, listing, summary)
        info = SnapshotInfo(VERSION, printable(source.path.name), order, len(listing.entries), unreadable)
        write_dataset(temporary, dataset)
        listing.left_out.write(temporary)
        (temporary / "source.json").write_text(json.dumps(asdict(info)), encoding="utf-8")
        folder.parent.mkdir(parents=True, exist_ok=True)
        if folder.exists():
            folder.rename(Path(scratch) / "old")
        temporary.rename(folder)
    return summary


def _require(source: Source) -> None:
    if not source.path.exists():
        raise OwdError(f"{source.path} does not exist. Check the path, or put the source back.")
    if source.images and not source.images.is_dir():
        raise OwdError(f"{source.images} is not a folder. Give --images the folder that holds the images.")


def _read(source: Source, scratch: Path) -> Listing:
    scratch.mkdir()
    path = unpacked(source.path, scratch)
    try:
        return formats.read_listing(source.role, path, source.images, source.split, scratch)
    except OwdError as error:  # name the archive, as the folder that it was unpacked to is about to go
        raise OwdError(str(error).replace(str(path), str(source.path))) from error


def _in_known_spelling(dataset: Dataset, workspace: Path, own: Path, left_out: LeftOut) -> Dataset:
    """The dataset with its classes spelt as the workspace's other sources spell them."""
    others = [folder for role in get_args(Role) for folder in snapshots(workspace, role) if folder != own]
    spellings = respellings(dataset.categories, map(read_categories, others))
    left_out.note("class joined to another spelling", *(f"{old} is {new}" for old, new in spellings.items()))
    return respelt(dataset, spellings) if spellings else dataset


def _copy(source: Source, listing: Listing, workspace: Path, packer: Packer, progress: Progress) -> tuple[Dataset, int]:
    """Pack the usable images. Gives their samples, and the number of images that could not be used."""
    known = {
        picture.digest: picture
        for index in (workspace / "data").glob(f"*/*/{INDEX_FILE}")
        for picture in read_index(index.parent)
    }
    left_out = listing.left_out
    results = inspect([entry.path for entry in listing.entries], known)
    stored: dict[str, Picture] = {}
    usable: list[tuple[Entry, Picture]] = []
    for entry, result in zip(progress.track("read", listing.entries), results, strict=True):
        if isinstance(result, UnreadableImage):
            left_out.add(f"unreadable image: {result.reason}", entry.name)
        elif entry.boxes and (fault := size_fault(entry, result[0])):
            left_out.add("image whose size is not the declared one", fault)
        else:
            picture, data = result
            if picture.sha not in stored:
                stored[picture.sha] = picture
                packer.add(picture, data)
            usable.append((entry, picture))
    if fault := source_fault(usable):
        raise OwdError(f"{source.path} {fault}")
    places, checked = packer.finish(), to_samples(usable, left_out)
    left_out.note("photo that lost labels, so is not taught as background", *(e.name for e, _ in usable if e.lost))
    boxed = frozenset(label for sample in checked for label in sample.labels)
    classes_of = fully_boxed(listing, source.role, boxed)
    samples: dict[str, Sample] = {}
    for (entry, _), sample in zip(usable, checked, strict=True):
        shard, offset, length = places[stored[sample.photo.sha]]
        photo = replace(sample.photo, file=f"data/{source.role}/{source.key}/{shard}", offset=offset, length=length)
        sample = replace(sample, photo=photo, exhaustive=classes_of(entry))
        if first := samples.get(photo.sha):
            left_out.add("copy of another image, whose labels it joins", f"{photo.name}: {first.photo.name}")
        samples[photo.sha] = pool(first, sample) if first else sample
    dataset = Dataset(tuple(samples[sha] for sha in sorted(samples)), listing.categories)
    return dataset, len(listing.entries) - len(usable)


def _refuse_if_useless(source: Source, listing: Listing, summary: Summary) -> None:
    if source.role == "vocabulary":
        fault = None if summary.classes else "names no class. Write one name on each line."
    elif not listing.entries:
        fault = "lists no images. Check the path."
    elif not summary.images:
        first = listing.entries[0]
        missing = f"such as {first.path}. If they are elsewhere, pass --images."
        unreadable = (
            "as those embedded in it cannot be read." if source.path.suffix == ".parquet" else "as listed below."
        )
        fault = f"has no usable image, {unreadable if first.path.is_file() else missing}"
    elif source.role == "captions" and not summary.captions:
        fault = "holds no captions. Add boxes as `train`, and bare images as `images`."
    elif not summary.boxes and summary.left_out.reasons and source.role in formats.BOXED_ROLES:
        fault = "has no usable box. Correct what is listed below."
    else:
        fault = None
    if fault:
        raise OwdError("\n  ".join([f"{source.path} {fault}", *summary.left_out.lines()]))
