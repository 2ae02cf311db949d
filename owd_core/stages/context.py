"""What a stage is given: its parameters, its place to write, and the earlier stages' outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from owd_core.cache import CHECKPOINT, Namespace
from owd_core.code import stage_digest
from owd_core.data.records import Dataset, PseudoLabel, Scene
from owd_core.data.tables import read_dataset, read_pseudo_labels, read_scenes
from owd_core.export.model_folder import ALIGNER
from owd_core.features.embeddings import Embeddings
from owd_core.features.store import FeatureStore
from owd_core.memory.settings import MemorySettings
from owd_core.params import Params
from owd_core.pretrained.loading import Backbones, Pretrained
from owd_core.progress import Progress
from owd_core.stages.outputs import LABELS, SCENES, inputs_of, output_of

if TYPE_CHECKING:  # these import torch, which not every stage needs
    from owd_core.alignment.aligner import Aligner
    from owd_core.features.dataset import StoredFeatures
    from owd_core.features.extractor import FeatureExtractor
    from owd_core.training.loop import Run

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    root: Path  # the workspace
    params: Params
    out: Path  # an empty folder, which becomes the stage's output if the stage succeeds
    role: str = ""  # the `foreach` item, for stages that run once per role
    shard: tuple[int, int] | None = None  # (index, count): only fill the cache for this share of the photos
    progress: Progress = field(default_factory=Progress)

    def output_of(self, stage: str, role: str = "") -> Path:
        return self.root / output_of(stage, role)

    def dataset(self, role: str = "training") -> Dataset:
        return read_dataset(self.output_of("split") if role == "training" else self.output_of("ingest", role))

    def scenes(self, role: str = "training") -> dict[str, Scene]:
        return read_scenes(self.output_of("caption", role) / SCENES)

    def pseudo_labels(self) -> list[PseudoLabel]:
        return read_pseudo_labels(self.output_of("mine") / LABELS)

    @cached_property
    def store(self) -> FeatureStore:
        return FeatureStore(self.root, Pretrained(Backbones.of(self.params)), self.progress)

    def photos(self, role: str = "training") -> StoredFeatures:
        from owd_core.features.dataset import StoredFeatures
        from owd_core.pretrained.runtime import reuse_freed_memory

        reuse_freed_memory()
        embeddings = Embeddings(self.output_of("embed", role))
        return StoredFeatures(self.dataset(role), self.scenes(role), embeddings, self.store)

    @cached_property
    def aligner(self) -> Aligner:
        from owd_core.alignment.aligner import Aligner

        return Aligner.load(self.output_of("align") / ALIGNER)

    @cached_property
    def extractor(self) -> FeatureExtractor:
        from owd_core.features.extractor import FeatureExtractor

        return FeatureExtractor(self.store.models, self.aligner.whitening, MemorySettings.of(self.params))

    def cache(self, stage: str, kind: str, *settings: object) -> Namespace:
        """For a stage's partial results: keyed by its code, its inputs and the `settings` that shape them."""
        key = stage_digest(stage), self.store.models.backbones, settings, inputs_of(self.root, stage)
        return self.store.cache.namespace(kind, key)

    def run(self, stage: str) -> Run:
        """A stage's training, which resumes where an interrupted one on these very inputs left off."""
        from owd_core.training.loop import Run

        return Run(stage, self.params, self.progress, self.cache(stage, CHECKPOINT, self.params))

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.shard[0] :: self.shard[1]] if self.shard else items
