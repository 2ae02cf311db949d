"""Telling which format a path is in, and which files on disk belong to it."""

import re
from collections.abc import Sequence
from pathlib import Path

from owd_core.data.archives import is_archive
from owd_core.data.folders import find_files
from owd_core.data.formats import box_tables, captions, coco, cvat, huggingface, labelme, sidecars, yolo
from owd_core.data.images import is_image
from owd_core.data.listing import Entry, Listing, image_folders, list_folder
from owd_core.data.names import read_names
from owd_core.data.records import Role
from owd_core.data.splits import SplitChoice
from owd_core.data.text import printable, read_head
from owd_core.errors import OwdError

BOXED_ROLES = ("train", "val", "examples")
MAX_FILES_PROBED = 200
READABLE = "COCO or LVIS JSON, YOLO, Pascal VOC, CVAT XML, labelme, Open Images CSV or a Hugging Face dataset"
# Each format's suffixes, and a pattern that the start of its files holds.
UNSUPPORTED = {
    "Label Studio's own JSON": (".json", rb'^\W*\[.*"(result|rectanglelabels)"\s*:'),
    "Create ML JSON": (".json", rb'^\W*\[.*"coordinates"\s*:'),
    "VGG Image Annotator JSON": (".json", rb'"shape_attributes"|"_via_'),
    "Supervisely JSON": (".json", rb'"classTitle"'),
    "Datumaro JSON": (".json", rb'"dm_format_version"|"label_groups"'),
    "FiftyOne's own JSON": (".json", rb'"_cls"|"bounding_box"'),
    "TFRecord": (".tfrecord", rb""),
}

WHOLE_DATASETS = {
    "coco": (".json", rb'^[^\w[]*\{.*"(images"\s*:\s*\[\s*[{\]]|annotations"|supercategory"|synset")'),
    "cvat": (".xml", rb"<annotations\b"),
    "table": (".csv .tsv", rb"(?i)\bx.?min"),
    "huggingface": (".jsonl", rb'"objects"'),
}


def read_listing(role: Role, path: Path, images: Path | None, split: str | None, scratch: Path) -> Listing:
    """Images that are embedded in a table are written out under `scratch`."""
    choice = SplitChoice(path, role, split)
    if role in BOXED_ROLES:
        return _read_boxes(path, images, choice, scratch)
    if role == "captions":
        return captions.read_captions(path, images, choice, scratch)
    if split:
        raise OwdError(f"--split is for boxes and captions, and `{role}` takes all of {path}. Leave it out.")
    if role == "vocabulary":
        return Listing(categories=read_names(path))
    if not path.is_dir() and path.suffix == ".parquet":
        return Listing([entry for entry, _ in huggingface.read_rows([path], images, scratch) if entry])
    if not (path.is_dir() or is_image(path)):
        raise OwdError(f"{path} is neither a folder nor an image. Give the folder that holds the images.")
    return Listing(list_folder(path) if path.is_dir() else [Entry(path, printable(path.name))])


def places(role: Role, path: Path, images: Path | None, split: str | None) -> list[Path]:
    """The files and folders that `read_listing` draws on."""
    if role in BOXED_ROLES and (path.is_dir() or path.suffix.lower() in yolo.SUFFIXES):
        return sidecars.Layout.of(path, images, SplitChoice(path, role, split)).places()
    if path.is_dir() or is_archive(path) or role in ("images", "vocabulary"):
        return [path, images] if images else [path]
    return [path, *image_folders(path, images)]


def _read_boxes(path: Path, images: Path | None, choice: SplitChoice, scratch: Path) -> Listing:
    if not path.is_dir() and path.suffix.lower() not in yolo.SUFFIXES:
        return _read_files([path], images, choice, scratch)
    layout = sidecars.Layout.of(path, images, choice)
    others = [file for file in find_files(path) if not is_image(file)] if path.is_dir() else []
    others = sorted((file for file in others if file.suffix != ".txt"), key=lambda file: len(file.parts))
    whole = [file for file in others[:MAX_FILES_PROBED] if _format_of(file)]
    if whole and not layout.is_declared():
        if len(whole) == 1 and _format_of(whole[0]) == "cvat":  # its splits are inside
            return _read_files(whole, images, choice, scratch)
        files = choice.files(whole, prefix="instances")
        return _read_files(files, images, SplitChoice(files[0], choice.role, None), scratch)
    if listing := sidecars.read_boxes(layout):
        return listing
    _refuse_unsupported(others[:MAX_FILES_PROBED])
    raise OwdError(f"{path} holds no boxes in a known format: {READABLE}. Add images without boxes as `images`.")


def _read_files(files: Sequence[Path], images: Path | None, choice: SplitChoice, scratch: Path) -> Listing:
    file, kind = files[0], _format_of(files[0])
    if kind == "cvat":
        return cvat.read_boxes(file, images, choice)
    _refuse_unsupported(files)
    if not kind and (file.suffix.lower() != ".json" or labelme.holds_boxes(file)):
        raise OwdError(f"{file} is not the annotations of a whole dataset. Give the dataset's folder, in {READABLE}.")
    choice.whole()
    if kind == "huggingface":
        return huggingface.read_boxes(files, images, scratch)
    return box_tables.read_boxes(file, images) if kind == "table" else coco.read_boxes(file, images)


def _format_of(file: Path) -> str | None:
    """The format of a file that holds the boxes of many images."""
    if file.suffix.lower() == ".parquet":
        return "huggingface" if huggingface.has_boxes(file) else None
    return None if _identify(file, UNSUPPORTED) else _identify(file, WHOLE_DATASETS)


def _identify(file: Path, formats: dict[str, tuple[str, bytes]]) -> str | None:
    named = (
        (name, pattern) for name, (suffixes, pattern) in formats.items() if file.suffix.lower() in suffixes.split()
    )
    return next((name for name, pattern in named if re.search(pattern, read_head(file), re.DOTALL)), None)


def _refuse_unsupported(files: Sequence[Path]) -> None:
    for file in files:
        if name := _identify(file, UNSUPPORTED):
            raise OwdError(f"{file} is {name}, which is not read. Export the dataset as COCO or YOLO instead.")
