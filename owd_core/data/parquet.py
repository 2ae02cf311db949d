"""Versioned Parquet files, written and read a batch of rows at a time. Equal rows give equal bytes."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from owd_core.errors import OwdError

VERSION = 2
BATCH_ROWS = 256
FLOATS = pa.list_(pa.float32())
STRINGS = pa.list_(pa.string())


def check_version(file: Path, version: int) -> None:
    if version > VERSION:
        raise OwdError(f"{file} is in format {version}, and this owd reads format {VERSION}. Upgrade owd.")


def write_rows(file: Path, columns: dict[str, Any], rows: Iterable[Sequence[Any]]) -> None:
    """`columns` maps names to Arrow types, in the order of each row's values."""
    schema = pa.schema(columns, metadata={"owd": str(VERSION)})
    file.parent.mkdir(parents=True, exist_ok=True)
    remaining = iter(rows)
    with file.open("wb") as stream, pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        while batch := list(islice(remaining, BATCH_ROWS)):
            writer.write_table(pa.table(list(zip(*batch, strict=True)), schema=schema))


def read_rows(file: Path, columns: Iterable[str]) -> Iterator[tuple[Any, ...]]:
    """`FLOATS` come back as NumPy arrays, and `STRINGS` as tuples that share their repeated strings.

    A column that is newer than the file's format comes back as None.
    """
    names = list(columns)
    try:
        with file.open("rb") as stream, pq.ParquetFile(stream) as table:
            check_version(file, version := int((table.schema_arrow.metadata or {})[b"owd"]))
            stored = [name for name in names if name in table.schema_arrow.names or version == VERSION]
            for batch in table.iter_batches(BATCH_ROWS, columns=stored, use_threads=False):
                values = (_values(batch[name]) if name in stored else [None] * len(batch) for name in names)
                yield from zip(*values, strict=True)
    except (OSError, KeyError, pa.ArrowException) as error:
        raise OwdError(f"{file} is missing or damaged ({error}). Restore it with `dvc checkout`.") from error


def _values(column: Any) -> list[Any]:
    if column.type == FLOATS:
        flat = column.values.to_numpy(zero_copy_only=False, writable=True)
    elif column.type == STRINGS:
        coded = column.values.dictionary_encode()
        words = [sys.intern(word) for word in coded.dictionary.to_pylist()]
        flat = tuple(map(words.__getitem__, coded.indices.to_numpy().tolist()))
    else:
        return list(column.to_pylist())
    return [flat[start:end] for start, end in pairwise(column.offsets.to_pylist())]
