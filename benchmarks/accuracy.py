"""The rows of docs/results.md, each through the `owd` command with default parameters.

    python -m benchmarks.accuracy DATA WORK [ROW...]

DATA holds coco/, lvis/, aquarium/ and bccd/, as that page describes. Each row is a workspace under WORK. A run
is cold unless OWD_CACHE_DIR names a cache that an earlier row filled.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.commands import Cost, owd
from owd_core.data.records import Detections
from owd_core.data.tables import read_dataset, read_pseudo_labels
from owd_core.evaluation.thresholds import Curve
from owd_flows.workspace import Workspace
from owd_flows.workspace.versions import read_metrics

ROWS = ("assisted", "clean", "few-shot", "lvis", "aquarium", "bccd")


def recipe(row: str, data: Path) -> tuple[list[tuple[object, ...]], list[str]]:
    """The arguments of each `owd add`, and the parameters that define the row."""
    coco = data / "coco"
    if row in ("aquarium", "bccd"):
        return [(role, data / row, "--split", role) for role in ("train", "val")], []
    if row == "lvis":
        return [(role, data / f"lvis/{role}.json", "--images", coco / "images") for role in ("train", "val")], []
    if row == "few-shot":
        return [("examples", coco / "examples_novel.json")], []
    files = {"train": "boxed_base.json", "captions": "captions.json", "val": "val.json"}
    settings = [f"evaluate.novel={coco / 'novel.txt'}"] + ["proposals.pretrained=null"] * (row == "clean")
    return [(role, coco / name) for role, name in files.items()], settings


def pseudo_label_quality(workspace: Path, coco: Path) -> tuple[float | None, float | None]:
    """Precision and recall at IoU 0.5 of the novel classes' labels, on the photos that have only captions."""
    novel, truth = (
        frozenset((coco / "novel.txt").read_text().split()),
        json.loads((coco / "captioned_truth.json").read_bytes()),
    )
    names = {category["id"]: category["name"] for category in truth["categories"]}
    files = {image["id"]: Path(image["file_name"]).name for image in truth["images"]}
    objects, mined = {name: [] for name in files.values()}, defaultdict(list)
    for annotation in truth["annotations"]:
        objects[files[annotation["image_id"]]].append(annotation)
    for label in read_pseudo_labels(workspace / "out/mine/labels.parquet"):
        mined[label.sha].append(label)
    results = []
    for sample in read_dataset(workspace / "out/split").samples:
        if (true := objects.get(Path(sample.photo.name).name)) is not None:
            boxes = np.array([one["bbox"] for one in true], np.float32).reshape(-1, 4)
            boxes[:, 2:] += boxes[:, :2]
            labels, crowd = (
                tuple(names[one["category_id"]] for one in true),
                tuple(bool(one.get("iscrowd")) for one in true),
            )
            ours = mined[sample.photo.sha]
            found = Detections(
                np.array([label.box for label in ours], np.float32).reshape(-1, 4),
                np.array([label.confidence for label in ours]),
                tuple(label.label for label in ours),
            )
            results.append((found, replace(sample, boxes=boxes, labels=labels, crowd=crowd, exhaustive=novel)))
    return Curve.of(results).at(0)


def run_row(row: str, data: Path, work: Path, changes: list[str]) -> Cost:
    """Prints the row, and returns the cost of its `owd run`."""
    workspace = work / ("clean" if row == "few-shot" else row)
    sources, settings = recipe(row, data.resolve())
    if not workspace.exists():
        owd("init", workspace)
    for source in sources:
        owd("-C", workspace, "add", *source)
    cost = owd("-C", workspace, "run", *(f"--set={setting}" for setting in settings + changes))
    result = {"row": row, "minutes": cost.seconds / 60, "GB": cost.gigabytes}
    metrics = read_metrics(Workspace(workspace))
    result |= {key: metrics.get(key) for key in ("AP", "AP50", "APr", "AP50_novel", "AP50_base")}
    if row in ("assisted", "clean"):
        result["pseudo-label precision, recall"] = pseudo_label_quality(workspace, data / "coco")
    print(json.dumps(result | {"stages": cost.stages}), flush=True)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS) + "; few-shot adds to clean")
    args = parser.parse_intermixed_args()
    for row in args.rows or ROWS:
        run_row(row, args.data, args.work, args.set)


if __name__ == "__main__":
    main()
