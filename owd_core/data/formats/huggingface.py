"""Hugging Face datasets: Parquet shards with embedded images, and image folders with a `metadata` table."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from owd_core.data.delimited import column_key
from owd_core.data.formats.yolo import Config
from owd_core.data.listing import Box, Entry, Listing, Locator, image_folders
from owd_core.data.records import Category
from owd_core.data.text import printable, read_text, tidy
from owd_core.data.vocabulary import checked, merge
from owd_core.errors import OwdError

LABEL_KEYS = ("category", "categories", "label", "labels", "category_id", "class", "name")
BATCH_ROWS = 32  # few, as each may hold a photo


def read_records(file: Path) -> Iterator[dict[str, Any]]:
    """The rows of a Parquet or JSON Lines file."""
    if file.suffix.lower() == ".parquet":
        try:
            with file.open("rb") as stream, pq.ParquetFile(stream) as table:
                for batch in table.iter_batches(BATCH_ROWS):
                    yield from batch.to_pylist()
        except (OSError, pa.ArrowException) as error:
            raise OwdError(f"{file} cannot be read as Parquet: {error}") from error
        return
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if line.strip():
            try:
                yield msgspec.json.decode(line, type=dict[str, Any])
            except msgspec.DecodeError as error:
                raise OwdError(f"{file}, line {number}, is not one JSON object: {error}.") from error


def read_rows(
    files: Sequence[Path], images: Path | None, scratch: Path
) -> Iterator[tuple[Entry | None, dict[str, Any]]]:
    """Each record, with its image if it names or embeds one. Embedded images are written to `scratch`."""
    for file in files:
        locator = Locator(image_folders(file, images))
        for number, record in enumerate(read_records(file), 1):
            cells = {column_key(title): value for title, value in record.items()}
            image = next((cells[key] for key in ("image", "img", "jpg", "png", "filename") if cells.get(key)), None)
            data, name = (image.get("bytes"), image.get("path")) if isinstance(image, dict) else (image, image)
            if isinstance(data, bytes):
                entry = Entry(scratch / f"{file.stem}-{number}", f"{printable(file.stem)}/{number}")
                entry.path.write_bytes(data)
                entry.name = name if name and isinstance(name, str) else entry.name
                yield entry, record
            else:
                yield locator.entry(name) if isinstance(name, str) else None, record


def has_boxes(file: Path) -> bool:
    return "objects" in next(read_records(file), {})


def read_boxes(files: Sequence[Path], images: Path | None, scratch: Path) -> Listing:
    """`objects` holds a `bbox` in COCO's `xywh` and a class for each object."""
    listing, names = Listing(), _class_names(files[0])
    for number, (entry, record) in enumerate(read_rows(files, images, scratch), 1):
        if not entry:
            listing.left_out.add("row that names no image", f"row {number}")
            continue
        listing.entries.append(entry)
        try:
            entry.boxes = [_box(item, names, files[0]) for item in _objects(record["objects"])]
        except (KeyError, TypeError, ValueError, AttributeError):
            listing.left_out.add("`objects` without a class and a bbox of four numbers for each", entry.name)
            entry.lost.add(None)
    found = sorted({box.label for entry in listing.entries for box in entry.boxes})
    listing.categories = merge(checked([*names.values(), *map(Category, found)], files[0]))
    return listing


def _objects(objects: Any) -> list[dict[str, Any]]:
    """A list of records, whether stored so or as a record of lists."""
    if isinstance(objects, list):
        return objects
    columns = {key: objects[key] for key in ("iscrowd", *LABEL_KEYS) if key in objects} | {"bbox": objects["bbox"]}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _box(item: dict[str, Any], names: dict[int, Category], file: Path) -> Box:
    label = item[next((key for key in LABEL_KEYS if key in item), "category")]
    if not isinstance(label, str) and not names:
        raise OwdError(f"{file} numbers its classes, and nothing names them. List them in classes.txt beside it.")
    x, y, width, height = (math.nan if value is None else float(value) for value in item["bbox"])
    name = label if isinstance(label, str) else names[label].name
    return Box(tidy(name), (x, y, x + width, y + height), bool(item.get("iscrowd")))


def _class_names(file: Path) -> dict[int, Category]:
    """From the `ClassLabel` that `datasets` records in a Parquet file, or from a list of names nearby."""
    names = None
    if file.suffix.lower() == ".parquet":
        with file.open("rb") as stream:
            recorded = (pq.read_schema(stream).metadata or {}).get(b"huggingface", b"{}")
        names = _find_names(json.loads(recorded).get("info", {}).get("features", {}).get("objects"))
    config = Config(file, {"names": names}) if names else Config.find(file.parent) or Config.find(file.parent.parent)
    return config.categories() if config else {}


def _find_names(feature: Any) -> Any:
    if isinstance(feature, dict) and "names" in feature:
        return feature["names"]
    if isinstance(feature, dict):
        feature = [feature[key] for key in (*LABEL_KEYS, "feature") if key in feature]
    return next(filter(None, map(_find_names, feature)), None) if isinstance(feature, list) else None
