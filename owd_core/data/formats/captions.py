"""Captions as COCO or Karpathy JSON, a table (CSV, TSV, JSON Lines, Parquet), or a text file beside each image."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec

from owd_core.data.delimited import column_key, read_table
from owd_core.data.folders import find_files
from owd_core.data.formats import coco, huggingface
from owd_core.data.images import is_image
from owd_core.data.listing import IMAGE_COLUMNS, Entry, Listing, Locator, image_folders, list_folder
from owd_core.data.splits import SplitChoice, kind_of
from owd_core.data.text import read_head, read_json, read_lines
from owd_core.errors import OwdError

CAPTION_COLUMNS = (
    *("caption", "captions", "text", "description", "comment", "sentence", "sentences", "prompt"),
    *("txt", "alttext", "title"),
)
FOLDER_COLUMNS = ("filepath", "path", "folder", "directory", "dir")
TABLE_NAMES = re.compile(r"(?i)(metadata|captions?([_-].*)?)\.\w+|.*\.token(\.txt)?|dataset(_coco|_flickr\w+)?\.json")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".token", ".jsonl", ".ndjson", ".parquet", ".json")
SIDECAR_SUFFIXES = (".txt", ".TXT", ".caption", ".cap")
FLICKR_ROW = re.compile(r"([^\t]+?\.\w{3,4})(?:#\d+)?\t(.*)")  # `name.jpg#0`, a tab and the caption

Row = tuple[int, Entry | None, list[tuple[str, Any]]]  # its number, its image if known, and its cells by column key


def read_captions(path: Path, images: Path | None, choice: SplitChoice, scratch: Path) -> Listing:
    if not path.is_dir():
        return _read_table([path], images, choice, scratch)
    files = find_files(path)
    stems = {file.stem for file in files if is_image(file)}
    others = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES and file.stem not in stems]
    tables = [file for file in others if TABLE_NAMES.fullmatch(file.name) or (file.suffix == ".parquet" and not stems)]
    tables = [file for file in tables if file.parent == path] or tables
    if len(tables) == 1 and not kind_of(str(tables[0].relative_to(path))):  # any splits are inside it
        return _read_table(tables, images, choice, scratch)
    if tables:
        chosen = choice.files(tables, prefix="metadata")
        return _read_table(chosen, images, SplitChoice(chosen[0], choice.role, None), scratch)
    folder = choice.among([each.name for each in path.glob("*/")]) if choice.asked else None
    return _read_beside(path / (folder or ""), images or path / (folder or ""))


def _read_table(files: Sequence[Path], images: Path | None, choice: SplitChoice, scratch: Path) -> Listing:
    file, rows = files[0], cast(Iterable[Row], ())
    suffix = file.suffix.lower()
    if suffix == ".json":
        if re.match(rb"[^\w[]*\{", head := read_head(file)) and b'"sentences"' not in head:
            choice.whole()
            return coco.list_captions(read_json(file, coco.CocoFile), file, images)
        tree = read_json(file, cast(Any, KarpathyFile | list[dict[str, Any]]))
        records = tree.images if isinstance(tree, KarpathyFile) else tree
        rows = ((number, None, _cells(record)) for number, record in enumerate(records, 1))
    elif suffix in (".jsonl", ".ndjson", ".parquet"):
        pairs = enumerate(huggingface.read_rows(files, images, scratch), 1)
        rows = ((number, entry, _cells(record)) for number, (entry, record) in pairs)
    elif suffix not in TABLE_SUFFIXES:
        raise OwdError(f"{file} is not a captions file. Give a folder, or save it as CSV, JSON or Parquet.")
    elif (lines := read_lines(file)) and (first := FLICKR_ROW.fullmatch(lines[0])) and is_image(Path(first[1])):
        cells = ((re.sub(r"#\d+$", "", name), text) for name, _, text in (line.partition("\t") for line in lines))
        rows = ((number, None, [("image", name), ("caption", text)]) for number, (name, text) in enumerate(cells, 1))
    else:
        rows = ((number, None, row) for number, row in read_table(file, IMAGE_COLUMNS, CAPTION_COLUMNS))
    return _gather(rows, file, images, choice)


class KarpathyFile(msgspec.Struct):
    images: list[dict[str, Any]]


def _read_beside(texts: Path, images: Path) -> Listing:
    """A caption per line, in `a.txt` or `a.jpg.txt`. An image with neither is kept as a bare image."""
    listing, used = Listing(list_folder(images)), set()
    for entry in listing.entries:
        twin = texts / entry.path.relative_to(images)
        choices = (twin.with_name(name + suffix) for suffix in SIDECAR_SUFFIXES for name in (twin.name, twin.stem))
        if file := next(filter(Path.is_file, choices), None):
            used.add(file)
            try:
                entry.captions = read_lines(file)
            except OwdError:
                listing.left_out.add("caption file that is not text", entry.name)
    strays = (file for file in find_files(texts) if file.suffix in SIDECAR_SUFFIXES and file not in used)
    listing.left_out.add("caption file that matches no image", *(file.name for file in strays))
    return listing


def _cells(record: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(column_key(title), value) for title, value in record.items()]


def _gather(rows: Iterable[Row], file: Path, images: Path | None, choice: SplitChoice) -> Listing:
    listing, locator = Listing(), Locator(image_folders(file, images))
    splits: dict[str, dict[Path, Entry]] = {}
    found: dict[tuple[str, ...], Entry] = {}
    titles: dict[str, None] = {}
    for number, entry, cells in rows:
        titles |= dict.fromkeys(key for key, _ in cells)
        names, captions = _image_names(cells), _texts(cells, CAPTION_COLUMNS)
        if names:
            choices = (locator.entry(name) for name in names)
            entry = found.get(names) or next((e for e in choices if e.path.is_file()), None) or locator.entry(names[0])
            found[names] = entry
        if not entry:
            listing.left_out.add("row that names no image", f"row {number}")
            continue
        if not captions:
            listing.left_out.add("empty caption", entry.name)
        split = "".join(_texts(cells, ["split"])).replace("restval", "train")  # Karpathy's name for more of train
        splits.setdefault(split, {}).setdefault(entry.path, entry).captions += captions
    named = [name for name in splits if name]
    chosen = choice.among(named) if choice.asked or (named[1:] and any(map(kind_of, named))) else None
    for name, entries in splits.items():
        if chosen and name not in ("", chosen):
            listing.left_out.add(f"image of another split than {chosen}", *(entry.name for entry in entries.values()))
        else:
            listing.entries += entries.values()
    if not any(entry.captions for entry in listing.entries):
        columns = f"Its columns are {', '.join(titles)}" if titles else "It has no rows at all"
        raise OwdError(f"{file} needs rows with both a file_name and a caption. {columns}.")
    return listing


def _image_names(cells: list[tuple[str, Any]]) -> tuple[str, ...]:
    """The paths that a row may mean, likeliest first: a table may give a bare name and also its path or folder."""
    if not (names := _texts(cells, IMAGE_COLUMNS)):
        return ()
    name = names[0]
    others = [other for column in (*IMAGE_COLUMNS, *FOLDER_COLUMNS) for other in _texts(cells, [column])]
    paths = [other for other in others if other.replace("\\", "/").endswith(f"/{name}")]
    folders = [other for other in _texts(cells, FOLDER_COLUMNS) if not is_image(Path(other)) and other != name]
    return (*paths, *(f"{folder}/{name}" for folder in folders), name)


def _texts(cells: list[tuple[str, Any]], columns: Iterable[str]) -> list[str]:
    """The text under the first of `columns` that the row has. `caption_1` and `caption_2` are one column."""
    for column in columns:
        if values := [value for key, value in cells if key == column and value is not None]:
            flat = [item for value in values for item in (value if isinstance(value, list) else [value])]
            flat = [item.get("raw") if isinstance(item, dict) else item for item in flat]  # Karpathy's sentences
            return [item for item in flat if isinstance(item, str) and item.strip()]
    return []
