"""Where each stage's output lies in a workspace, what its files are called, and what the stage reads."""

from pathlib import Path

import yaml

SHARDED = ("caption", "embed", "mine", "predict")
HASHES, SCENES, LABELS, METRICS = "hashes.txt", "scenes.parquet", "labels.parquet", "metrics.json"
FLIPS, ENTRIES, CURVES, UNFOUND = "flips.safetensors", "entries.safetensors", "curves.json", "classes.json"


def output_of(stage: str, role: str = "") -> str:
    """A stage's folder, relative to the workspace, as DVC names it."""
    return f"out/{stage}/{role}".rstrip("/")


def inputs_of(workspace: Path, stage: str, role: str = "") -> list[Path]:
    """A stage's dependencies, as the workspace's `dvc.yaml` declares them."""
    declared = yaml.safe_load((workspace / "dvc.yaml").read_bytes())["stages"][stage]
    items = declared.get("foreach")
    item = items[role] if isinstance(items, dict) else role
    paths = declared.get("do", declared)["deps"]
    return [workspace / path.replace("${item}", item).replace("${key}", role) for path in paths]


def progress_file(workspace: Path, stage: str, role: str = "", shard: int | None = None) -> Path:
    """One file per process, as appends from several nodes to one file can overwrite each other."""
    name = f"{stage}@{role}" if role else stage
    return workspace / ".owd" / "progress" / (f"{name}.jsonl" if shard is None else f"{name}.{shard}.jsonl")
