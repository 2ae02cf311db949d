"""The types of `params.yaml`. That file holds the defaults and says what each key does."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from owd_core.errors import OwdError

Share = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["bf16", "fp32"]
Flips = Literal["both", "horizontal", "none"]

MODEL_KEYS = (
    "patches.model",
    "embedder.model",
    "caption.model",
    "proposals.pretrained",
    "align.words",
    "mine.matcher",
    "train.pretrained",
)
"""The keys that refer to pretrained weights, as `NAME_OR_FOLDER@REVISION`."""


def shipped(name: str) -> Path:
    """A default file, such as `params.yaml`: inside the package in a wheel, at the root in a checkout."""
    package = Path(__file__).parent
    return (package / "shipped" if (package / "shipped").is_dir() else package.parent) / name


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Ingest(Section):
    max_bad_share: Share


class Split(Section):
    held_back: Annotated[float, Field(ge=0, lt=1)]


class Caption(Section):
    model: str | None
    max_names: PositiveInt


class PatchesSection(Section):
    model: str
    cells: Annotated[int, Field(ge=16, le=16384)]


class EmbedderSection(Section):
    model: str
    cells: Annotated[int, Field(ge=0, le=16384)]


class ProposalsSection(Section):
    pretrained: str | None
    selective_search: bool | Literal["auto"]
    keep: PositiveInt


class Schedule(Section):
    steps: NonNegativeInt
    epochs: NonNegativeFloat
    batch_size: PositiveInt
    learning_rate: PositiveFloat


class Align(Schedule):
    words: str | None
    cells: PositiveInt
    max_words: PositiveInt
    mlm_itm: bool
    distillation: NonNegativeFloat


class Mine(Section):
    enabled: bool
    matcher: str | None
    attention: Literal["grounding", "fusion", "none"]
    target_precision: Share
    min_yield: Share
    threshold: Share | None
    further_instances: bool
    unmentioned: NonNegativeInt


class Memory(Section):
    uri: str | None
    enabled: bool
    pseudo_labels: bool
    phrase_weight: PositiveFloat
    scene_weight: NonNegativeFloat
    image_weight: NonNegativeFloat
    neighbours: PositiveInt
    temperature: PositiveFloat
    shortlist: Annotated[int, Field(ge=1, le=16384)]
    anchors: PositiveInt
    prompts: PositiveInt
    sparse: bool
    dense: bool
    label_constraint: bool


class Train(Schedule):
    pretrained: str | None
    background_weight: NonNegativeFloat
    flips: Flips
    processes: PositiveInt


class Predict(Section):
    max_detections: PositiveInt
    open_ended: bool


class Evaluate(Section):
    protocol: Literal["auto", "coco", "lvis", "lvis-fixed"]
    official: bool
    novel: tuple[str, ...] | str | None
    resamples: NonNegativeInt


class Promote(Section):
    tolerance: Share


class Params(Section):
    seed: NonNegativeInt
    precision: Precision
    ingest: Ingest
    split: Split
    caption: Caption
    patches: PatchesSection
    embedder: EmbedderSection
    proposals: ProposalsSection
    align: Align
    propose: Schedule
    mine: Mine
    memory: Memory
    train: Train
    predict: Predict
    evaluate: Evaluate
    promote: Promote

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.parse(yaml.safe_load(path.read_bytes()), path.name)
        except (OSError, yaml.YAMLError) as error:
            raise OwdError(f"{path.name} cannot be read: {error}") from error

    @classmethod
    def parse(cls, tree: object, origin: str = "params.yaml") -> Self:
        try:
            params = cls.model_validate(tree)
        except ValidationError as error:
            wording = {"extra_forbidden": "unknown key", "missing": "this key is missing"}
            faults = [
                f"{'.'.join(map(str, fault['loc'][:2]))}: "
                + wording.get(fault["type"], f"{fault['msg']}, not {fault['input']!r}")
                for fault in error.errors()
            ]
            raise OwdError("\n  ".join([f"{origin} is not valid:", *faults])) from None
        if params.mine.attention == "fusion" and not params.align.mlm_itm:
            raise OwdError(f"{origin}: mine.attention is fusion, which align.mlm_itm must be true to train.")
        return params

    def changed(self, changes: dict[str, Any]) -> Self:
        """A checked copy with new values under dotted keys, such as `{"mine.enabled": False}`."""
        tree = self.model_dump()
        for key, value in changes.items():
            section, _, name = key.rpartition(".")
            parent = tree.get(section) if section else tree
            (parent if isinstance(parent, dict) else tree)[name if isinstance(parent, dict) else key] = value
        return self.parse(tree)

    def models(self) -> dict[str, str]:
        """The pretrained weights in use, by key."""
        tree = self.model_dump()
        references = {key: tree[key.split(".")[0]][key.split(".")[1]] for key in MODEL_KEYS}
        return {key: reference for key, reference in references.items() if reference}

    def with_models(self, rewrite: Callable[[str], str]) -> Self:
        return self.changed({key: rewrite(reference) for key, reference in self.models().items()})
