"""Captions as COCO JSON, a table (CSV, TSV, JSON Lines, Parquet), or a text file beside each image."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from owd_core.data.formats import coco
from owd_core.data.listing import Entry, Listing, Locator, image_folders, list_folder
from owd_core.data.text import column_key, read_json, read_table, read_text
from owd_core.errors import OwdError

IMAGE_COLUMNS = (
    *("filename", "imagepath", "filepath", "imagename", "imagefile", "imagefilename"),
    *("image", "path", "file", "img", "photo"),
)
CAPTION_COLUMNS = ("caption", "captions", "text", "description", "comment", "sentence", "title")
TABLE_NAMES = ("metadata", "captions")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet", ".json")

Row = tuple[int, list[tuple[str, Any]]]  # its number, and its cells by column key


def read_captions(path: Path, images: Path | None = None) -> Listing:
    if path.is_dir():
        tables = (path / f"{name}{suffix}" for name in TABLE_NAMES for suffix in TABLE_SUFFIXES)
        table = next(filter(Path.is_file, tables), None)
        return read_captions(table, images) if table else _read_beside(path, images or path)
    suffix = path.suffix.lower()
    rows: Iterable[Row]
    if suffix == ".json":
        tree = read_json(path, cast(Any, coco.CocoFile | list[dict[str, Any]]))
        if isinstance(tree, coco.CocoFile):
            return coco.list_captions(tree, path, images)
        rows = enumerate(map(_cells, tree), 1)
    elif suffix in (".jsonl", ".ndjson"):
        rows = _json_lines(path)
    elif suffix == ".parquet":
        rows = enumerate(map(_cells, _parquet_records(path)), 1)
    elif suffix in TABLE_SUFFIXES:
        rows = read_table(path, IMAGE_COLUMNS, CAPTION_COLUMNS)
    else:
        raise OwdError(f"{path} is not a captions file. Give a folder, or one of {', '.join(TABLE_SUFFIXES)}.")
    return _gather(rows, path, images)


def _read_beside(texts: Path, images: Path) -> Listing:
    """A caption per line, in `a.txt` or `a.jpg.txt`. An image with neither is kept as a bare image."""
    listing = Listing(list_folder(images))
    for entry in listing.entries:
        twin = texts / entry.path.relative_to(images)
        choices = (twin.with_name(f"{twin.name}.txt"), twin.with_suffix(".txt"), twin.with_suffix(".TXT"))
        if file := next(filter(Path.is_file, choices), None):
            entry.captions = [line for line in read_text(file).split("\n") if line.strip()]
    return listing


def _cells(record: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(column_key(title), value) for title, value in record.items()]


def _json_lines(file: Path) -> Iterator[Row]:
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if line.strip():
            try:
                yield number, _cells(msgspec.json.decode(line, type=dict[str, Any]))
            except msgspec.DecodeError as error:
                raise OwdError(f"{file}, line {number}, is not one JSON object: {error}.") from error


def _parquet_records(file: Path) -> Iterator[dict[str, Any]]:
    try:
        with file.open("rb") as stream, pq.ParquetFile(stream) as table:
            for batch in table.iter_batches(256):
                yield from batch.to_pylist()
    except (OSError, pa.ArrowException) as error:
        raise OwdError(f"{file} cannot be read as Parquet: {error}") from error


def _gather(rows: Iterable[Row], file: Path, images: Path | None) -> Listing:
    listing, locator = Listing(), Locator(image_folders(file, images))
    entries: dict[str, Entry] = {}
    titles: dict[str, None] = {}
    for number, cells in rows:
        titles |= dict.fromkeys(key for key, _ in cells)
        names, captions = _texts(cells, IMAGE_COLUMNS), _texts(cells, CAPTION_COLUMNS)
        if not names:
            listing.left_out.add("row that names no image", f"row {number}")
            continue
        if not captions:
            listing.left_out.add("empty caption", names[0])
        if names[0] not in entries:
            entries[names[0]] = locator.entry(names[0])
        entries[names[0]].captions += captions
    if not any(entry.captions for entry in entries.values()):
        found = f"Its columns are {', '.join(titles)}" if titles else "It has no rows at all"
        raise OwdError(f"{file} needs rows with both a file_name and a caption. {found}.")
    listing.entries = list(entries.values())
    return listing


def _texts(cells: list[tuple[str, Any]], columns: Iterable[str]) -> list[str]:
    """The text under the first of `columns` that the row has. `caption_1` and `caption_2` are one column."""
    for column in columns:
        if values := [value for key, value in cells if key == column]:
            flat = [item for value in values for item in (value if isinstance(value, list) else [value])]
            return [item for item in flat if isinstance(item, str) and item.strip()]
    return []
