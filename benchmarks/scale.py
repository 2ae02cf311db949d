"""Every stage's time and peak memory, at one size and at ten times that.

    python -m benchmarks.scale DATA [--images 2000]

The photos are small, tinted copies of COCO's: a fifth boxed and captioned, a fifth captioned, half bare, and a
tenth in `val`. The backbones are one layer deep, with random weights, so what grows is not hidden behind them. Training
runs for a fixed number of epochs. Each stage has a new process, and its time includes loading torch.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from benchmarks.timing import alone
from owd_core.data.sources import Source, snapshot
from owd_core.params import Params
from owd_core.stages.__main__ import run_stage

ROOT = Path(__file__).parents[1]
SHRINK, GROWTH = 5, 10
SETTINGS = {"patches.cells": 64, "proposals.pretrained": None}
for stage in ("align", "propose", "train"):
    SETTINGS |= {f"{stage}.steps": 0, f"{stage}.epochs": 0.4}


def backbones(folder: Path) -> None:
    import transformers as hf

    hf.logging.disable_progress_bar()
    hf.set_seed(0)
    patches = hf.Dinov2Config(hidden_size=384, num_hidden_layers=1, num_attention_heads=6, mlp_ratio=1)
    hf.Dinov2Model(patches).save_pretrained(folder / "patches")
    tagger = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], num_labels=100)
    hf.ResNetForImageClassification(tagger).save_pretrained(folder / "caption")
    hf.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder / "caption")


def derive(coco: Path, folder: Path, count: int) -> list[Source]:
    random, said = np.random.default_rng(0), defaultdict(list)
    for caption in json.loads((coco / "captions.json").read_bytes())["annotations"]:
        said[caption["image_id"]].append(caption["caption"])
    parts = {
        "train": ("boxed_base", 0.2),
        "captions": ("captions", 0.2),
        "images": ("captions", 0.5),
        "val": ("val", 0.1),
    }
    sources = []
    for role, (name, share) in parts.items():
        given, boxes = json.loads((coco / f"{name}.json").read_bytes()), defaultdict(list)
        for box in given["annotations"]:
            boxes[box["image_id"]] += [box] if "bbox" in box else []
        (place := folder / role).mkdir(parents=True)
        images, annotations, captions = [], [], []
        for number in range(round(share * count)):
            original = given["images"][number % 200]
            with Image.open(coco / "images" / original["file_name"]) as photo:
                size = original["width"] // SHRINK, original["height"] // SHRINK
                photo.draft("RGB", size)
                pixels = np.asarray(photo.convert("RGB").resize(size)) * random.uniform(0.6, 1, 3)
            Image.fromarray(pixels.astype(np.uint8)).save(place / f"{number}.jpg")
            images.append({"id": number, "file_name": f"{number}.jpg"})
            for box in boxes[original["id"]]:
                bbox = [edge / SHRINK for edge in box["bbox"]]
                annotations.append({"image_id": number, "category_id": box["category_id"], "bbox": bbox})
            captions += [{"image_id": number, "caption": text} for text in said[original["id"]]]
        if annotations:
            tree = {"images": images, "annotations": annotations, "categories": given["categories"]}
            (place / "boxes.json").write_text(json.dumps(tree))
            sources.append(Source(role, place / "boxes.json"))
        if role in ("train", "captions"):
            (place / "captions.json").write_text(json.dumps({"images": images, "annotations": captions}))
            sources.append(Source("captions", place / "captions.json"))
    return [*sources, Source("images", folder / "images")]


def add(sources: list[Source], workspace: Path) -> None:
    for source in sources:
        snapshot(source, workspace)


def run_roles(workspace: Path, stage: str, roles: list[str]) -> None:
    for role in roles:
        run_stage(workspace, stage, role)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=2000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        alone(backbones, folder)
        models = {f"{role}.model": str(folder / role) for role in ("patches", "caption")}
        params = Params.load(ROOT / "params.yaml").changed(SETTINGS | models)
        steps = defaultdict(list)
        for count in (args.images, GROWTH * args.images):
            (workspace := folder / f"workspace {count}").mkdir()
            (workspace / "params.yaml").write_text(yaml.safe_dump(params.model_dump(mode="json")))
            steps["add"].append((add, derive(args.data / "coco", folder / f"data {count}", count), workspace))
            for stage, declared in yaml.safe_load((ROOT / "dvc.yaml").read_bytes())["stages"].items():
                steps[stage].append((run_roles, workspace, stage, list(declared.get("foreach", [""]))))
        for name, pair in steps.items():
            (few, little), (many, much) = (alone(*step) for step in pair)
            time, memory = f"{few:6.1f} s {many:6.1f} s {many / few:5.1f}x", f"{little:6.0f} MB {much:6.0f} MB"
            print(f"{name:<9} {time}   {memory} {much / little:5.2f}x", flush=True)


if __name__ == "__main__":
    main()
