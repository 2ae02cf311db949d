"""The output of `embed`: one row per photo, in the dataset's order, in shards that are read a row at a time."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from owd_core.cache import Arrays

if TYPE_CHECKING:
    from torch import Tensor

    from owd_core.params import Memory
    from owd_core.pretrained.roles import Proposals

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
        self._shards = [safe_open(file, "pt") for file in sorted(folder.glob("*.safetensors"))]

    def _read(self, row: int, name: str) -> Tensor | None:
        shard = self._shards[row // ROWS_PER_SHARD]
        names = shard.keys()
        return shard.get_slice(name)[row % ROWS_PER_SHARD] if name in names else None

    def context(self, row: int, params: Memory) -> Tensor:
        from owd_core.memory.entries import context_term

        scene, image = self._read(row, "scene"), self._read(row, "image")
        assert scene is not None
        return context_term(scene, scene * 0 if image is None else image, params)

    def proposals(self, row: int) -> Proposals:
        from owd_core.pretrained.roles import Proposals

        boxes, objectness = self._read(row, "boxes"), self._read(row, "objectness")
        return Proposals.none() if boxes is None or objectness is None else Proposals(boxes, objectness)
