"""Telling which format a path is in, and which files on disk belong to it."""

from pathlib import Path
from typing import Literal

from owd_core.data.folders import find_files
from owd_core.data.formats import captions, coco, voc, yolo
from owd_core.data.images import is_image
from owd_core.data.listing import Entry, Listing, image_folders, list_folder, split_names
from owd_core.data.records import Role
from owd_core.data.text import printable
from owd_core.data.vocabulary import read_names
from owd_core.errors import OwdError

BOXED_ROLES = ("train", "val", "examples")


def read_listing(role: Role, path: Path, images: Path | None, split: str | None) -> Listing:
    if role in BOXED_ROLES:
        kind, path, split = _identify(role, path, split)
        if kind == "yolo":
            return yolo.read_boxes(path, images, split or _default_split(role))
        if kind == "voc":
            return voc.read_boxes(path, images, split, _default_split(role))
        return coco.read_boxes(path, images)
    if split:
        raise OwdError(f"--split is for boxed datasets, and `{role}` takes all of {path}. Leave it out.")
    if role == "captions":
        return captions.read_captions(path, images)
    if role == "vocabulary":
        return Listing(categories=read_names(path))
    if not (path.is_dir() or is_image(path)):
        raise OwdError(f"{path} is neither a folder nor an image. Give the folder that holds the images.")
    return Listing(list_folder(path) if path.is_dir() else [Entry(path, printable(path.name))])


def places(role: Role, path: Path, images: Path | None, split: str | None) -> list[Path]:
    """The files and folders that `read_listing` draws on."""
    if role in BOXED_ROLES:
        kind, path, split = _identify(role, path, split)
        if kind == "yolo":
            found = [images] if images else yolo.image_places(path, split or _default_split(role))
            folders = [place if place.is_dir() else place.parent for place in found]
            home, names = (path, yolo.find_names(path)) if path.is_dir() else (path.parent, path)
            labels = [home] if images else [yolo.label_folder(folder) for folder in folders]
            return [names or path, *folders, *labels]
        if kind == "voc":
            path = voc.dataset_root(path)
    if path.is_dir() or role in ("images", "vocabulary"):
        return [path, images] if images else [path]
    return [path, *image_folders(path, images)]


def _default_split(role: Role) -> str:
    return "val" if role == "val" else "train"


def _identify(role: Role, path: Path, split: str | None) -> tuple[Literal["coco", "yolo", "voc"], Path, str | None]:
    """The format, the path to give its reader, and the split that is left for the reader to choose."""
    if not path.is_dir():
        if path.suffix.lower() in (".yaml", ".yml"):
            return "yolo", path, split
        if path.suffix.lower() == ".json":
            if split:
                raise OwdError(f"{path} is a COCO file, which has no splits. Leave out --split.")
            return "coco", path, None
    elif yolo.find_names(path) and not (path / "Annotations").is_dir() and not any(path.glob("*.xml")):
        return "yolo", path, split
    elif (voc.dataset_root(path) / "ImageSets").is_dir():
        return "voc", path, split
    else:
        for name in split_names(split or _default_split(role)):
            if (path / name).is_dir():
                return _identify(role, path / name, None)
        files = sorted([*path.glob("[!.]*.json"), *path.glob("annotations/[!.]*.json")])
        if not files and (path / "train").is_dir():
            raise OwdError(f"{path} has no split {split or _default_split(role)!r}. Name a subfolder with --split.")
        if len(files) == 1:
            return _identify(role, files[0], split)
        if any(file.suffix.lower() == ".xml" for file in find_files(path)):
            return "voc", path, split
        if files:
            raise OwdError(f"{path} holds {', '.join(file.name for file in files[:8])}. Add one of them by name.")
    raise OwdError(
        f"{path} holds no boxes in a known format. Give a COCO or LVIS .json file, a YOLO data.yaml or its "
        "folder, or a Pascal VOC folder. Add images without boxes as `images`."
    )
