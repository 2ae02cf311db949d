"""The memory's index in Milvus: Milvus Lite in a folder, or a server."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from pymilvus import DataType, MilvusClient, MilvusException
from torch import Tensor

from owd_core.cache import digest
from owd_core.errors import OwdError
from owd_core.memory.entries import Entries
from owd_core.params import Memory

ROWS_PER_INSERT = 512
CONNECT_SECONDS = 20


class Store:
    """A collection is named after its content. Versions share a server without overwriting one another."""

    def __init__(self, client: MilvusClient, entries: Entries) -> None:
        self.client, self.labels = client, entries.labels
        self.name = "owd_" + digest(entries.keys.numpy(), entries.labels.numpy())
        if not client.has_collection(self.name):
            self._build(entries)
        client.load_collection(self.name)

    def _build(self, entries: Entries) -> None:
        """Under another name until it is whole, so that an interrupted build is never taken for an index."""
        draft = f"{self.name}_draft"
        self.client.drop_collection(draft)
        schema = self.client.create_schema()
        schema.add_field("row", DataType.INT64, is_primary=True)
        schema.add_field("label", DataType.INT64)
        schema.add_field("key", DataType.FLOAT_VECTOR, dim=entries.keys.shape[1])
        index = self.client.prepare_index_params()
        index.add_index("key", index_type="FLAT", metric_type="IP")
        self.client.create_collection(draft, schema=schema, index_params=index, consistency_level="Strong")
        for rows in torch.arange(len(entries)).split(ROWS_PER_INSERT):
            columns = zip(rows.tolist(), entries.labels[rows].tolist(), entries.keys[rows].float().numpy(), strict=True)
            self.client.insert(draft, [{"row": row, "label": label, "key": key} for row, label, key in columns])
        self.client.flush(draft)
        self.client.rename_collection(draft, self.name)

    def search(self, queries: Tensor, limit: int, only: str = "") -> list[list[int]]:
        """The rows of the keys nearest to each query [n, e], among those that pass the filter `only`."""
        found = self.client.search(self.name, queries.tolist(), filter=only, limit=limit, output_fields=["row"])
        return [[hit["row"] for hit in hits] for hits in found]

    def shortlist(self, phrases: Tensor, limit: int) -> Tensor:
        """The rows, in order, of each class's `limit` entries nearest to its name, row `label` of `phrases`."""
        crowded = (self.labels.bincount() > limit).nonzero()[:, 0]
        rows = (~torch.isin(self.labels, crowded)).nonzero()[:, 0].tolist()  # a class that fits needs no search
        for label in crowded.tolist():
            rows += self.search(phrases[label, None], limit, f"label == {label}")[0]
        return torch.tensor(sorted(rows), dtype=torch.long)


@contextmanager
def open_store(entries: Entries, uri: str | None) -> Iterator[Store]:
    """Without a `uri`, in a private Milvus Lite: a `.db` takes one process at a time, and entries rebuild it."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            client = MilvusClient(
                uri or str(Path(scratch) / "memory.db"),
                token=os.environ.get("OWD_MILVUS_TOKEN", ""),
                timeout=CONNECT_SECONDS,
            )
        except MilvusException as error:
            raise OwdError(f"memory.uri {uri} cannot be reached: {error.message}") from error
        try:
            yield Store(client, entries)
        finally:
            client.close()


def shortlisted(entries: Entries, phrases: Tensor, params: Memory) -> Entries:
    """Index the entries, and fetch those that a detector will rank per image."""
    if not len(entries):
        return entries
    with open_store(entries, params.uri) as store:
        return entries[store.shortlist(phrases, params.shortlist)]
