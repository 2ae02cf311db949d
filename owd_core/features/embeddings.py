"""The small per-photo arrays that are versioned: a row per photo, in shards that are read a row at a time."""

from collections.abc import Iterable
from itertools import count, islice
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from owd_core.cache import Arrays

ROWS_PER_SHARD = 4096


def write_embeddings(folder: Path, rows: Iterable[Arrays]) -> None:
    remaining = iter(rows)
    for number in count():
        shard = list(islice(remaining, ROWS_PER_SHARD))
        columns = {name: np.stack([row[name] for row in shard]) for name in (shard[0] if shard else ())}
        save_file(columns, folder / f"{number:05}.safetensors")
        if len(shard) < ROWS_PER_SHARD:
            return


class Embeddings:
    def __init__(self, folder: Path) -> None:
        self._shards = [safe_open(file, "np") for file in sorted(folder.glob("*.safetensors"))]

    def __getitem__(self, row: int) -> Arrays:
        shard = self._shards[row // ROWS_PER_SHARD]
        return {name: shard.get_slice(name)[row % ROWS_PER_SHARD] for name in shard.keys()}  # noqa: SIM118
