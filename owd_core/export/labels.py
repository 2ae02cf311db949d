"""Pseudo-labels as a dataset to correct in an annotation tool, or to give to any trainer."""

import io
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from owd_core.data.boxes import iou
from owd_core.data.formats import coco, yolo
from owd_core.data.fully_boxed import write_record
from owd_core.data.images import photo_bytes, read_image
from owd_core.data.records import Category, Dataset, Photo, PseudoLabel, Sample
from owd_core.data.vocabulary import category_ids, merge
from owd_core.errors import OwdError

FORMATS = ("coco", "yolo")
MINED_OVER_TRUE_IOU = 0.5


class Exported(NamedTuple):
    path: Path  # what `owd add train` takes back
    images: int
    true_boxes: int
    mined_boxes: int


class Item(NamedTuple):
    file_name: str
    sample: Sample
    mined: list[PseudoLabel]


def export_labels(
    workspace: Path, dataset: Dataset, pseudo_labels: Iterable[PseudoLabel], destination: Path, format: str
) -> Exported:
    """Write every photo that has a true or a mined box, or is known to show none, to a new folder."""
    if format not in FORMATS:
        raise OwdError(f"There is no label format {format!r}. Choose {' or '.join(FORMATS)}.")
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise OwdError(f"{destination} is not empty, and may hold corrections. Export to a new folder.")
    by_photo = defaultdict(list)
    for label in pseudo_labels:
        by_photo[label.sha].append(label)
    try:
        destination.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=destination, prefix=".export-") as scratch:
            temporary, items = Path(scratch), []
            (temporary / "images").mkdir()
            for sample in dataset.samples:
                mined = [label for label in by_photo[sample.photo.sha] if _stands(label, sample)]
                if mined or sample.labels or sample.exhaustive:
                    items.append(Item(_write_image(workspace, sample.photo, temporary / "images"), sample, mined))
            write_record(temporary / "images", {item.file_name: item.sample.exhaustive for item in items})
            categories = merge(dataset.categories, (Category(label.label) for item in items for label in item.mined))
            name = (
                _write_coco(temporary, items, categories)
                if format == "coco"
                else _write_yolo(temporary, items, categories)
            )
            for part in list(temporary.iterdir()):
                part.rename(destination / part.name)
    except OSError as error:
        raise OwdError(f"{destination} cannot be written: {error.strerror}. Choose another place.") from error
    true_boxes = sum(len(i.sample.labels) - (format == "yolo") * sum(i.sample.crowd) for i in items)
    return Exported(destination / name, len(items), true_boxes, sum(len(item.mined) for item in items))


def _stands(label: PseudoLabel, sample: Sample) -> bool:
    """A person's word wins: on a class that they boxed fully, and on any object that they boxed."""
    true_boxes = sample.boxes[[name == label.label for name in sample.labels]].reshape(-1, 4)
    covered = (iou(np.array(label.box), true_boxes) >= MINED_OVER_TRUE_IOU).any()
    return label.label not in sample.exhaustive and not covered


def _write_image(workspace: Path, photo: Photo, folder: Path) -> str:
    """The original file where every tool will show it as we do, else its upright pixels as a PNG.

    Either way it is the same photo when it comes back.
    """
    data = photo_bytes(workspace, photo)
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", PurePosixPath(photo.name).stem).strip("_-")[:80] or "image"
    with Image.open(io.BytesIO(data)) as image:
        plain = image.mode in ("RGB", "L") and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        suffix = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png"}.get(image.format or "") if plain else None
    file = folder / f"{stem}-{photo.sha[:12]}{suffix or '.png'}"
    if suffix:
        file.write_bytes(data)
    else:
        read_image(data).save(file, compress_level=1, icc_profile=None)
    return file.name


def _write_coco(folder: Path, items: Sequence[Item], categories: Sequence[Category]) -> str:
    ids = category_ids(categories)
    own = [item.sample.photo.id for item in items]
    image_ids = [i for i in own if i is not None] if len(set(own) - {None}) == len(own) else range(1, len(own) + 1)
    images: list[dict[str, object]] = [
        {"id": number, "file_name": name, "width": sample.photo.width, "height": sample.photo.height}
        for number, (name, sample, _) in zip(image_ids, items, strict=True)
    ]

    def annotations() -> Iterable[dict[str, object]]:
        for number, (_, sample, mined) in zip(image_ids, items, strict=True):
            for box, name, crowd in zip(sample.boxes, sample.labels, sample.crowd, strict=True):
                yield coco.annotation_of(box, number, ids[name], iscrowd=int(crowd))
            for label in mined:
                yield coco.annotation_of(label.box, number, ids[label.label], score=label.confidence)

    coco.write_file(folder / "annotations.json", images, annotations(), categories)
    return "annotations.json"


def _write_yolo(folder: Path, items: Sequence[Item], categories: Sequence[Category]) -> str:
    """YOLO has no crowd regions, so those are left off."""
    numbers = {category.name: number for number, category in enumerate(categories)}
    for name, sample, mined in items:
        true = zip(sample.boxes.tolist(), sample.labels, sample.crowd, strict=True)
        boxes = [(numbers[label], box) for box, label, crowd in true if not crowd]
        boxes += [(numbers[label.label], label.box) for label in mined]
        file = (folder / "labels" / name).with_suffix(".txt")
        yolo.write_labels(file, boxes, sample.photo.width, sample.photo.height)
    yolo.write_config(folder / "data.yaml", list(numbers))
    return "data.yaml"
