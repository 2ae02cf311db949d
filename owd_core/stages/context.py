"""What a stage is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import yaml

from owd_core.cache import Cache, Namespace
from owd_core.data.records import Dataset, Scene
from owd_core.data.tables import read_dataset, read_scenes
from owd_core.params import Params
from owd_core.progress import Progress

T = TypeVar("T")
SHARDED = ("caption", "embed", "mine", "predict")


@dataclass(frozen=True)
class Context:
    root: Path  # the workspace
    params: Params
    out: Path  # an empty folder, which becomes the stage's output if the stage succeeds
    role: str = ""  # the `foreach` item, for stages that run once per role
    shard: tuple[int, int] | None = None  # (index, count): only fill the cache for this share of the photos
    progress: Progress = field(default_factory=Progress)

    def output_of(self, stage: str, role: str = "") -> Path:
        return self.root / "out" / stage / role

    def dataset(self, role: str = "training") -> Dataset:
        return read_dataset(self.output_of("split") if role == "training" else self.output_of("ingest", role))

    def scenes(self, role: str = "training") -> dict[str, Scene]:
        return read_scenes(self.output_of("caption", role) / "scenes.parquet")

    def code(self, stage: str) -> str:
        """The digest of a stage's code, for the key of anything that it leaves in the cache."""
        file = self.root / "code.yaml"
        return str(yaml.safe_load(file.read_bytes())[stage]) if file.exists() else ""

    def checkpoints(self, cache: Cache, stage: str, *inputs: str) -> Namespace:
        """Where an interrupted run of this stage, on these very inputs, left off."""
        return cache.shelf("checkpoint", stage, self.code(stage), self.params, *map(self.output_of, inputs))

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.shard[0] :: self.shard[1]] if self.shard else items
