"""The memory's index in Milvus: Milvus Lite in a folder, or a server."""

import os
import re
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import torch
from grpc import RpcError  # type: ignore[import-untyped]
from pymilvus import DataType, MilvusClient, MilvusException
from torch import Tensor

from owd_core.errors import OwdError
from owd_core.memory.entries import Entries
from owd_core.params import Memory

ROWS_PER_INSERT = 512
CONNECT_SECONDS, CALL_SECONDS = 20, 600  # by default, pymilvus waits for ever
SECONDS_TO_ABANDON = 7 * 24 * 3600  # a collection this old was left by a process that was killed


class Store:
    """An index of the entries, in a collection of its own, so that runs can share a server."""

    def __init__(self, client: MilvusClient, entries: Entries) -> None:
        self.client, self.labels = client, entries.labels
        self.name = f"owd_{int(time.time())}_{uuid.uuid4().hex}"

    def build(self, entries: Entries) -> None:
        schema = self.client.create_schema()
        schema.add_field("row", DataType.INT64, is_primary=True)
        schema.add_field("label", DataType.INT64)
        schema.add_field("key", DataType.FLOAT_VECTOR, dim=entries.keys.shape[1])
        index = self.client.prepare_index_params()
        index.add_index("key", index_type="FLAT", metric_type="IP")
        self.client.create_collection(
            self.name, schema=schema, index_params=index, consistency_level="Strong", timeout=CALL_SECONDS
        )
        for rows in torch.arange(len(entries)).split(ROWS_PER_INSERT):
            columns = zip(rows.tolist(), entries.labels[rows].tolist(), entries.keys[rows].float().numpy(), strict=True)
            batch = [{"row": row, "label": label, "key": key} for row, label, key in columns]
            self.client.insert(self.name, batch, timeout=CALL_SECONDS)
        self.client.flush(self.name, timeout=CALL_SECONDS)
        self.client.load_collection(self.name, timeout=CALL_SECONDS)

    def search(self, queries: Tensor, limit: int, only: str = "") -> list[list[int]]:
        """The rows of the keys nearest to each query [n, e], among those that pass the filter `only`."""
        found = self.client.search(
            self.name, queries.tolist(), filter=only, limit=limit, output_fields=["row"], timeout=CALL_SECONDS
        )
        return [[hit["row"] for hit in hits] for hits in found]

    def shortlist(self, phrases: Tensor, limit: int) -> Tensor:
        """The rows, in order, of each class's `limit` entries nearest to its name, row `label` of `phrases`."""
        crowded = (self.labels.bincount() > limit).nonzero()[:, 0]
        rows = (~torch.isin(self.labels, crowded)).nonzero()[:, 0].tolist()  # a class that fits needs no search
        for label in crowded.tolist():
            rows += self.search(phrases[label, None], limit, f"label == {label}")[0]
        return torch.tensor(sorted(rows), dtype=torch.long)


@contextmanager
def connect(uri: str | None) -> Iterator[MilvusClient]:
    """A client of the server; without a `uri`, of a private Milvus Lite, as a `.db` takes one process at a time."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        address, token = uri or str(Path(scratch) / "memory.db"), os.environ.get("OWD_MILVUS_TOKEN", "")
        try:
            with closing(MilvusClient(address, token=token, timeout=CONNECT_SECONDS)) as client:
                yield client
        except (MilvusException, RpcError) as error:
            remedy = "Check the server and OWD_MILVUS_TOKEN, or set memory.uri=null." if uri else "Run again."
            raise OwdError(f"Milvus at memory.uri {uri or 'null'} failed: {error}. {remedy}") from error


@contextmanager
def open_store(entries: Entries, uri: str | None) -> Iterator[Store]:
    """An index that lasts for the block. The entries are the source of truth, so nothing stays on a server."""
    with connect(uri) as client:
        for name in client.list_collections(timeout=CALL_SECONDS):
            made = re.fullmatch(r"owd_(\d+)_[0-9a-f]{32}", name)
            if made and time.time() - int(made[1]) > SECONDS_TO_ABANDON:
                client.drop_collection(name, timeout=CALL_SECONDS)
        store = Store(client, entries)
        try:
            store.build(entries)
            yield store
        finally:
            with suppress(MilvusException, RpcError):  # a later run drops it
                client.drop_collection(store.name, timeout=CONNECT_SECONDS)


def shortlisted(entries: Entries, phrases: Tensor, params: Memory) -> Entries:
    """Index the entries, and fetch those that a detector will rank per image."""
    if not len(entries):
        return entries
    with open_store(entries, params.uri) as store:
        return entries[store.shortlist(phrases, params.shortlist)]
