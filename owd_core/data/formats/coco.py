"""COCO's JSON layout: boxes, LVIS's federated lists and captions in; datasets and detections out."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from owd_core.data.boxes import rotated
from owd_core.data.listing import Box, Entry, Listing, Locator, image_folders
from owd_core.data.records import Category, Detections
from owd_core.data.text import read_json, to_number
from owd_core.data.vocabulary import category_ids, checked, merge
from owd_core.errors import OwdError

Id = int | str
Label = TypeVar("Label")


class CocoImage(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None
    neg_category_ids: list[Id] | None = None
    not_exhaustive_category_ids: list[Id] | None = None

    @property
    def federated(self) -> bool:
        return self.neg_category_ids is not None or self.not_exhaustive_category_ids is not None

    def exhaustive(self, boxed: Iterable[Label], labels: Mapping[str, Label]) -> frozenset[Label]:
        """By LVIS's lists, the classes that are fully boxed here or absent. `labels` is keyed by category id."""
        absent, partial = (
            {labels[key] for key in map(str, ids or ()) if key in labels}
            for ids in (self.neg_category_ids, self.not_exhaustive_category_ids)
        )
        return frozenset(absent.union(boxed) - partial)


class CocoAnnotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    caption: str | None = None
    attributes: Any = None


class CocoCategory(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: str | None = None
    synonyms: tuple[str, ...] | None = None
    frequency: str | None = None


class CocoFile(msgspec.Struct):
    images: list[CocoImage]
    annotations: list[CocoAnnotation] = []
    categories: list[CocoCategory] = []


def read_boxes(file: Path, images: Path | None = None) -> Listing:
    coco = read_json(file, CocoFile)
    if not coco.categories:
        raise OwdError(f"{file} lists no categories. If it holds captions, add it as `captions`.")
    listing = Listing()
    names = _read_categories(coco, file, listing)
    entries = _list_images(coco, file, images, listing)
    for annotation, entry in _annotations(coco, entries, listing):
        label = names.get(str(annotation.category_id))
        if label is None:
            listing.left_out.add("box of an unlisted class", f"{entry.name}: {annotation.category_id!r}")
        elif annotation.bbox is None or len(annotation.bbox) != 4:
            listing.left_out.add("annotation without a bbox of four numbers", f"{entry.name}: {label}")
            entry.lost.add(label)
        else:
            x, y, width, height = (math.nan if value is None else value for value in annotation.bbox)
            corners = rotated((x, y, x + width, y + height), rotation_of(annotation.attributes))
            entry.boxes.append(Box(label, corners, bool(annotation.iscrowd), annotation.area))
    for image in coco.images:
        if image.federated:
            entries[image.id].exhaustive = image.exhaustive((box.label for box in entries[image.id].boxes), names)
    return listing


def rotation_of(attributes: Any) -> float:
    """The degrees by which CVAT turns a box about its centre."""
    return to_number(str(attributes.get("rotation", 0))) if isinstance(attributes, dict) else 0


def list_captions(coco: CocoFile, file: Path, images: Path | None) -> Listing:
    listing = Listing()
    for annotation, entry in _annotations(coco, _list_images(coco, file, images, listing), listing):
        if annotation.caption is not None:
            entry.captions.append(annotation.caption)
    return listing


def _read_categories(coco: CocoFile, file: Path, listing: Listing) -> dict[str, str]:
    """Sets the listing's categories, and gives each category id's name."""
    used = set(map(str, {annotation.category_id for annotation in coco.annotations}))
    parents = {category.supercategory for category in coco.categories if category.supercategory != category.name}
    kept = []
    for listed in coco.categories:
        # Roboflow puts the project's name first, as a class. COCO's `person` is its own parent, and stays.
        if listed.name in parents and listed.supercategory != listed.name and str(listed.id) not in used:
            listing.left_out.add("parent category with no box", str(listed.name))
        else:
            kept.append(listed)
    categories = checked([_category(category) for category in kept], file)
    names: dict[str, str] = {}
    for listed, tidied in zip(kept, categories, strict=True):
        if (first := names.setdefault(str(listed.id), tidied.name)) != tidied.name:
            raise OwdError(f"{file} gives {first!r} and {tidied.name!r} one id, {listed.id}. Renumber one.")
    listing.categories = merge(categories)
    return names


def _category(category: CocoCategory) -> Category:
    number = int(category.id) if str(category.id).removeprefix("-").isdecimal() else None
    frequency: Any = category.frequency if category.frequency in ("r", "c", "f") else None
    return Category(str(category.name), category.synonyms or (), number, frequency)


def _list_images(coco: CocoFile, file: Path, images: Path | None, listing: Listing) -> dict[Id, Entry]:
    locator = Locator(image_folders(file, images))
    entries: dict[Id, Entry] = {}
    for image in coco.images:
        if not (written := image.file_name or image.coco_url):
            raise OwdError(f"{file}: image {image.id!r} has neither file_name nor coco_url. Give it one.")
        entry = locator.entry(written)
        if not image.file_name:
            entry.name = entry.name.rpartition("/")[2]
        entry.id = image.id
        entry.declare_size(image.width, image.height)
        if (first := entries.setdefault(image.id, entry)).name != entry.name:
            raise OwdError(f"{file} gives {first.name} and {entry.name} one id, {image.id!r}. Renumber one.")
    listing.entries = list(entries.values())
    return entries


def _annotations(coco: CocoFile, entries: dict[Id, Entry], listing: Listing) -> Iterator[tuple[CocoAnnotation, Entry]]:
    """Each annotation with its image. They are released on the way, as there may be millions."""
    as_text = {str(key): entry for key, entry in entries.items()}
    coco.annotations.reverse()
    while coco.annotations:
        annotation = coco.annotations.pop()
        if entry := entries.get(annotation.image_id) or as_text.get(str(annotation.image_id)):
            yield annotation, entry
        else:
            listing.left_out.add("annotation of an unlisted image", f"image_id {annotation.image_id!r}")


def annotation_of(xyxy: Iterable[float], image_id: Id, category_id: int, **more: object) -> dict[str, object]:
    left, top, right, bottom = map(float, xyxy)
    bbox = [round(value, 3) for value in (left, top, right - left, bottom - top)]
    area = round(bbox[2] * bbox[3], 3)
    return {"image_id": image_id, "category_id": category_id, "bbox": bbox, "area": area, "iscrowd": 0} | more


def write_file(
    file: Path,
    images: Sequence[dict[str, object]],
    annotations: Iterable[dict[str, object]],
    categories: Sequence[Category],
) -> None:
    """Categories are numbered by `category_ids(categories)`, and annotations from 1, as evaluators need."""
    ids = category_ids(categories)
    listed = [
        {"id": ids[category.name], "name": category.name}
        | ({"synonyms": category.synonyms} if category.synonyms else {})
        | ({"frequency": category.frequency} if category.frequency else {})
        for category in categories
    ]
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w", encoding="utf-8") as stream:
            stream.write(f'{{"info": {{}}, "images": {json.dumps(images)},\n')
            stream.write(f'"categories": {json.dumps(listed)},\n"annotations": [')
            for number, annotation in enumerate(annotations, 1):
                stream.write(f"{',' if number > 1 else ''}\n{json.dumps({'id': number} | annotation)}")
            stream.write("\n]}\n")
    except OSError as error:
        raise OwdError(f"{file} cannot be written: {error.strerror}. Choose another place.") from error


def write_results(
    file: Path, results: Iterable[tuple[str, tuple[int, int], Detections]], categories: Sequence[Category]
) -> None:
    """Detections as a COCO dataset. A label that is not among `categories` gets a category of its own."""
    numbered = list(enumerate(results, 1))
    labels = {label for _, (_, _, found) in numbered for label in found.labels}
    categories = merge(categories, map(Category, sorted(labels)))
    ids = category_ids(categories)
    images: list[dict[str, object]] = [
        {"id": number, "file_name": name, "width": int(width), "height": int(height)}
        for number, (name, (width, height), _) in numbered
    ]
    annotations = (
        annotation_of(box, number, ids[label], score=float(score))
        for number, (_, _, found) in numbered
        for box, score, label in zip(found.boxes, found.scores, found.labels, strict=True)
    )
    write_file(file, images, annotations, categories)
