"""The model folder: all that a detector needs, as JSON and safetensors."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from owd_core.data.records import Category
from owd_core.detection.settings import (
    DEFAULT_SCORING,
    ClassScoring,
    GroundingDinoSettings,
    NetworkSettings,
    PostProcessing,
    ProposalSettings,
    network_settings,
)
from owd_core.errors import OwdError
from owd_core.memory.settings import MemorySettings
from owd_core.params import Params
from owd_core.pretrained import weights
from owd_core.pretrained.loading import Backbones, ZeroShotSettings

FORMAT = 2
UNTRAINED_THRESHOLD = 0.2
CONFIG, ALIGNER, NETWORK = "model.json", "aligner.safetensors", "network.safetensors"
CLASSES, MEMORY, NAMES = "classes.safetensors", "memory.safetensors", "names.safetensors"
LAYOUTS, BACKBONES = "layouts.safetensors", "backbones"


class ModelConfig(Struct, frozen=True):
    """What detection reads of a model besides its tensors. Nothing that only shaped its training is here."""

    backbones: Backbones
    network: NetworkSettings
    memory: MemorySettings
    postprocessing: PostProcessing
    categories: tuple[Category, ...]
    threshold: float = 0.3  # chosen on the held-back slice, where there is one
    scoring: tuple[ClassScoring, ClassScoring, ClassScoring] = DEFAULT_SCORING  # by `Supervision`
    zero_shot: ZeroShotSettings = ZeroShotSettings()

    @staticmethod
    def of(params: Params, categories: tuple[Category, ...]) -> "ModelConfig":
        backbones = Backbones.of(params.changed({"proposals.pretrained": None}) if params.train.pretrained else params)
        postprocessing = PostProcessing(params.predict.max_detections)
        return ModelConfig(backbones, network_settings(params), MemorySettings.of(params), postprocessing, categories)

    def untrained(self) -> "ModelConfig":
        """The same pretrained proposer and teacher, with nothing that was learned."""
        backbones = structs.replace(self.backbones, patches=None, words=None)
        scoring = ClassScoring(teacher_weight=1, fusion_weight=1)
        return structs.replace(
            self,
            backbones=backbones,
            network=ProposalSettings(),
            categories=(),
            threshold=UNTRAINED_THRESHOLD,
            scoring=(scoring,) * 3,
        )

    def with_references(self, rewrite: Callable[[str, str], str]) -> "ModelConfig":
        """With each reference to pretrained weights replaced by `rewrite(role, reference)`."""
        roles = ("patches", "embedder", "words", "caption", "proposals")
        changes = {role: rewrite(role, reference) for role in roles if (reference := getattr(self.backbones, role))}
        network = self.network
        if isinstance(network, GroundingDinoSettings):
            network = structs.replace(network, model=rewrite("network", network.model))
        return structs.replace(self, backbones=structs.replace(self.backbones, **changes), network=network)

    def save(self, folder: Path) -> None:
        tree = {"format": FORMAT, **msgspec.to_builtins(self)}
        (folder / CONFIG).write_text(json.dumps(tree, indent=1, ensure_ascii=False), encoding="utf-8")

    @staticmethod
    def load(folder: Path) -> "ModelConfig":
        try:
            tree = json.loads((folder / CONFIG).read_bytes())
            if tree["format"] > FORMAT:
                raise OwdError(f"{folder} holds a model of format {tree['format']}, not {FORMAT}. Upgrade owd.")
            config = msgspec.convert(_from_format_1(tree) if tree["format"] == 1 else tree, ModelConfig)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise OwdError(f"{folder} is not a model folder, as `owd export` writes: {error}") from error
        return config.with_references(
            lambda _, name: str(folder.resolve() / name) if name.startswith(f"{BACKBONES}/") else name
        )


FORMAT_1_TEMPLATES = (
    "itap of a {}.", "a bad photo of the {}.", "a origami {}.", "a photo of the large {}.", "a {} in a video game.",
    "art of the {}.", "a photo of the small {}.",
)  # fmt: skip


def _from_format_1(tree: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held all parameters and no architecture. A default that changes must get its old value here."""
    params = tree["params"]
    memory, limit, model = params["memory"], params["predict"]["max_detections"], params["train"]["pretrained"]
    backbones = {role: params[role]["model"] for role in ("patches", "embedder", "caption")}
    backbones |= {"precision": params["precision"], "proposals": params["proposals"]["pretrained"]}
    backbones |= {"teacher_cells": 0, "templates": FORMAT_1_TEMPLATES}
    network = {"type": "grounding_dino", "model": model, "max_boxes": limit} if model else {"type": "region"}
    return {
        "backbones": params["caption"] | params["proposals"] | params["align"] | params["patches"] | backbones,
        "network": network | {"prompts": memory, "selective_search": params["proposals"]["selective_search"]},
        "memory": memory,
        "postprocessing": {"max_detections": limit},
        "scoring": [{"teacher_weight": 0, "fusion_weight": tree["reliance"]}] * 3,
        "categories": [dict(zip(("name", "synonyms", "id", "frequency"), row, strict=True)) for row in tree["terms"]],
        "threshold": tree["threshold"],
    }


def export_model(model: Path, destination: Path, copy: Callable[[Path, Path], object] = shutil.copyfile) -> None:
    """Copy a model together with the pretrained weights that it runs, so that it loads with no network."""

    def bundled(role: str, reference: str) -> str:
        if weights.is_endpoint(reference):
            return reference
        weights.copy(reference, destination / BACKBONES / role, copy)
        return f"{BACKBONES}/{role}"

    config = ModelConfig.load(model)
    shutil.copytree(model, destination, dirs_exist_ok=True, copy_function=shutil.copyfile)
    config.with_references(bundled).save(destination)
