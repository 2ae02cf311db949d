"""CSV and its kin as people save them: any delimiter, title rows above the header, quoted or not."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from owd_core.data.text import read_text
from owd_core.errors import OwdError

HEADER_WITHIN_ROWS = 20
DELIMITERS = ",;\t|"
OFTEN_UNQUOTED = "\t|"  # files with these are mostly written with no quoting, so a quote may be plain text


class Header(NamedTuple):
    line: int  # from 1
    keys: list[str]
    delimiter: str


def column_key(title: str) -> str:
    """`File Name` is `filename`, and `caption_2` is `caption`."""
    return "".join(filter(str.isalpha, title.lower()))


def find_header(text: str, *needed: Collection[str]) -> Header | None:
    """The first row that, under one of the delimiters, has a title out of each of `needed`."""
    for number, line in enumerate(text.split("\n", HEADER_WITHIN_ROWS)[:HEADER_WITHIN_ROWS], 1):
        rows = {mark: next(csv.reader([line[:10_000]], delimiter=mark, skipinitialspace=True)) for mark in DELIMITERS}
        delimiter = max(rows, key=lambda mark: len(rows[mark]))
        keys = [column_key(title) for title in rows[delimiter]]
        if all(any(key in choices for key in keys) for choices in needed):
            return Header(number, keys, delimiter)
    return None


def read_table(file: Path, *needed: Collection[str]) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Each row's line number and (column key, cell) pairs."""
    text = read_text(file)
    if not (header := find_header(text, *needed)):
        wanted = ", and one of ".join("/".join(list(choices)[:4]) for choices in needed)
        first = next((line for line in text.split("\n") if line.strip()), "")
        raise OwdError(f"{file} needs a header row with one of {wanted}. It begins with {first[:80]!r}.")
    body, (line, keys, delimiter) = "".join(text.split("\n", header.line)[header.line :]), header
    quote = '"' if delimiter not in OFTEN_UNQUOTED or _is_quoted(body, delimiter) else None
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True)
    line += 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(keys) :]):
                raise OwdError(
                    f"{file}, line {line}, has {len(cells)} cells under {len(keys)} titles. "
                    f"Put double quotes around text that holds {delimiter!r}."
                )
            if any(_holds_rows(cell, delimiter) for cell in cells):
                raise csv.Error("a quoted cell runs on over the next rows")
            if any(cell.strip() for cell in cells):
                yield line, [(key, cell.strip()) for key, cell in zip(keys, cells, strict=False)]
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise OwdError(f"{file}, line {line}: {error}. Check that line's double quotes.") from error


def _is_quoted(text: str, delimiter: str) -> bool:
    try:
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        return not any(delimiter in cell.partition("\n")[2] for row in rows for cell in row)
    except csv.Error:
        return False


def _holds_rows(cell: str, delimiter: str) -> bool:
    """Whether two stray quotes have made one cell of several rows, as a file name on a later line shows."""
    return "\n" in cell and bool(re.search(rf"(?i)\n.*\.(jpe?g|png|webp|bmp|tiff?)\s*{re.escape(delimiter)}", cell))
