"""Users' text files: plain, JSON, YAML and XML, each with errors that name the file."""

import json
import math
import os
import re
import unicodedata
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree

import ftfy
import msgspec
import yaml

from owd_core.errors import OwdError

T = TypeVar("T")
MAX_FILE_BYTES = 4 << 30
HEAD_BYTES = 64 << 10
INVISIBLE = re.compile(r"[\0\u200b\ufeff]|\x1b\[[\d;]*m")  # what copying from pages and terminals brings along


def tidy(text: str) -> str:
    """One spelling for text that looks the same: composed accents and single, plain spaces."""
    return " ".join(unicodedata.normalize("NFC", INVISIBLE.sub("", text)).split())


def printable(path: str | Path) -> str:
    """A file's name as text that can be stored, whatever the locale and the bytes in the name."""
    return os.fsencode(path).decode("utf-8", "replace")


def to_number(text: str) -> float:
    """A number with a decimal point or a decimal comma, or NaN."""
    try:
        return float(unicodedata.normalize("NFKC", text).replace(",", "."))
    except ValueError:
        return math.nan


def _read_bytes(file: Path, count: int = -1) -> bytes:
    try:
        if count < 0 and (size := file.stat().st_size) > MAX_FILE_BYTES:
            raise OwdError(
                f"{file} is {size / 2**30:.1f} GB, over the limit of {MAX_FILE_BYTES >> 30} GB for one "
                "annotation file. Split it, and add each part."
            )
        with file.open("rb") as stream:
            return stream.read(count)
    except OSError as error:
        raise OwdError(f"{file} cannot be opened: {error.strerror}.") from error


def read_head(file: Path) -> bytes:
    """The ASCII at the start of a file, to tell its format by."""
    return _read_bytes(file, HEAD_BYTES).replace(b"\0", b"")


def read_text(file: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, with each line ending in a plain line feed."""
    try:
        text, _ = ftfy.guess_bytes(_read_bytes(file))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise OwdError(f"{file} is not a text file that can be read. Save it as plain text or CSV, in UTF-8.")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    # Text pasted from a chat keeps its code fence. Blanking that keeps the line numbers.
    return re.sub(r"(?m)^```\w*$", "", text) if text.startswith("```") else text


def read_lines(file: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return list(filter(None, map(str.strip, read_text(file).split("\n"))))


def read_xml(file: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_text(file).lstrip())
    except ElementTree.ParseError as error:
        raise OwdError(f"{file} is not valid XML: {error}.") from error


def read_json(file: Path, shape: type[T]) -> T:
    """Keys that `shape` does not name, such as masks, are skipped without being built."""
    data = read_text(file)
    try:
        try:
            return msgspec.json.decode(data, type=shape, strict=False)
        except msgspec.DecodeError:
            if "NaN" not in data and "Infinity" not in data:
                raise
            # Python's own writer emits these two, although JSON has neither.
            return msgspec.convert(json.loads(data, object_hook=_without_mask), shape, strict=False)
    except msgspec.ValidationError as error:
        raise OwdError(f"{file} does not have the expected layout: {error}.") from error
    except (ValueError, RecursionError) as error:
        raise OwdError(f"{file} is not valid JSON: {error}.") from error


def _without_mask(record: dict[str, Any]) -> dict[str, Any]:
    record.pop("segmentation", None)  # as Python lists, masks take several times the file's size
    return record


def read_yaml(file: Path) -> Any:
    """Every scalar stays text, so that the classes `no`, `null` and `007` keep their names."""
    try:
        return yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise OwdError(f"{file} is not valid YAML: {error}") from error
