"""The rows of docs/results.md, each through the `owd` command with default parameters.

    python -m benchmarks.accuracy DATA WORK [ROW...]

DATA holds coco/, lvis/, aquarium/ and bccd/, as that page describes. Each row is a workspace under WORK. A run
is cold unless OWD_CACHE_DIR names a cache that an earlier row filled.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.commands import Cost, owd
from owd_core import Detector
from owd_core.data.images import open_photo
from owd_core.data.records import Dataset, Detections, Sample
from owd_core.data.sources import snapshots
from owd_core.data.tables import read_dataset, read_detections, read_pseudo_labels
from owd_core.evaluation.scoring import score
from owd_core.evaluation.thresholds import Curve
from owd_core.export.model_folder import ModelConfig
from owd_core.mining.labelling import as_detections
from owd_core.params import Params
from owd_flows.workspace import Workspace
from owd_flows.workspace.versions import read_metrics

ROWS = ("assisted", "clean", "few-shot", "lvis", "aquarium", "bccd", "bare", "names")


def recipe(row: str, data: Path) -> tuple[list[tuple[object, ...]], list[str]]:
    """The arguments of each `owd add`, and the parameters that define the row."""
    coco = data / "coco"
    val = (data / "val_split.txt").read_text().strip() if (data / "val_split.txt").exists() else "val"
    if row in ("aquarium", "bccd"):
        return [("train", data / row, "--split", "train"), ("val", data / row, "--split", val)], []
    if row in ("bare", "names"):
        aquarium = data / "aquarium"
        bare = [("vocabulary", aquarium / "data.yaml"), ("images", aquarium / "train/images")]
        return [("val", aquarium, "--split", val), *(bare if row == "bare" else ())], []
    if row == "lvis":
        return [(role, data / f"lvis/{role}.json", "--images", coco / "images") for role in ("train", "val")], []
    if row == "few-shot":
        return [("examples", coco / "examples_novel.json")], []
    files = {"train": "boxed_base.json", "captions": "captions.json", "val": "val.json"}
    settings = [f"evaluate.novel={coco / 'novel.txt'}"] + ["proposals.pretrained=null"] * (row == "clean")
    return [(role, coco / name) for role, name in files.items()], settings


def with_true_boxes(dataset: Dataset, file: Path, classes: frozenset[str]) -> list[Sample]:
    """The dataset's photos that a COCO file has, with that file's boxes of some classes."""
    truth = json.loads(file.read_bytes())
    names = {category["id"]: category["name"] for category in truth["categories"]}
    files = {image["id"]: Path(image["file_name"]).name for image in truth["images"]}
    objects = {name: [] for name in files.values()}
    for annotation in truth["annotations"]:
        if names[annotation["category_id"]] in classes:
            objects[files[annotation["image_id"]]].append(annotation)
    samples = []
    for sample in dataset.samples:
        if (true := objects.get(Path(sample.photo.name).name)) is not None:
            boxes = np.array([one["bbox"] for one in true], np.float32).reshape(-1, 4)
            areas = tuple(boxes[:, 2:].prod(1).tolist())
            boxes[:, 2:] += boxes[:, :2]
            labels = tuple(names[one["category_id"]] for one in true)
            crowd = tuple(bool(one.get("iscrowd")) for one in true)
            samples.append(Sample(sample.photo, boxes, labels, crowd, areas, classes))
    return samples


def pseudo_label_quality(workspace: Path, coco: Path) -> tuple[float | None, float | None]:
    """Precision and recall at IoU 0.5 of the novel classes' labels, on the photos that have only captions."""
    novel, mined = frozenset((coco / "novel.txt").read_text().split()), defaultdict(list)
    for label in read_pseudo_labels(workspace / "out/mine/labels.parquet"):
        mined[label.sha].append(label)
    truth = with_true_boxes(read_dataset(workspace / "out/split"), coco / "captioned_truth.json", novel)
    return Curve.of((as_detections(mined[sample.photo.sha]), sample) for sample in truth).at(0)


def f1_scores(val: Dataset, found: Mapping[str, Detections], names: Set[str], threshold: float) -> list[float]:
    """Of some classes together, at the model's threshold and at the best one."""
    curve = Curve.of((found[each.photo.sha], replace(each, exhaustive=each.exhaustive & names)) for each in val.samples)
    points = curve.at(threshold), curve.at(curve.best_f1() or 0)
    return [2 * precision * recall / (precision + recall) if precision else 0.0 for precision, recall in points]


def ask_for_names(workspace: Path, model: Path) -> dict[str, object]:
    """Score a model that was trained elsewhere on a workspace's `val`, given only its class names."""
    [source] = snapshots(workspace, "val")
    val, detector = read_dataset(source), Detector.load(model)
    names = [category.name for category in val.categories]
    images = (open_photo(workspace, sample.photo) for sample in val.samples)
    found = dict(
        zip((each.photo.sha for each in val.samples), detector.detect(images, names, threshold=0), strict=True)
    )
    metrics = score(val, found, Params.load(workspace / "params.yaml").evaluate)
    f1 = f1_scores(val, found, set(names), detector.config.threshold)
    return {"AP": metrics["AP"], "AP50": metrics["AP50"], "F1 at the default and the best threshold": f1}


def run_row(row: str, data: Path, work: Path, changes: list[str]) -> Cost | None:
    """Prints the row, and returns the cost of its `owd run` if it has one."""
    workspace = work / ("clean" if row == "few-shot" else row)
    sources, settings = recipe(row, data.resolve())
    if not workspace.exists():
        owd("init", workspace)
    for source in sources:
        owd("-C", workspace, "add", *source)
    if row == "names":
        print(json.dumps({"row": row} | ask_for_names(workspace, work / "assisted/out/package")), flush=True)
        return None
    cost = owd("-C", workspace, "run", *(f"--set={setting}" for setting in settings + changes))
    result = {"row": row, "minutes": cost.seconds / 60, "GB": cost.gigabytes}
    metrics = read_metrics(Workspace(workspace))
    result |= {key: metrics.get(key) for key in ("AP", "AP50", "APr", "AP50_novel", "AP50_base")}
    result |= {key: metrics.get(key) for key in ("untrained/AP", "untrained/AP50_novel", "open_ended/AP50_novel")}
    if row in ("assisted", "clean"):
        if (data / "coco/captioned_truth.json").exists():
            result["pseudo-label precision, recall"] = pseudo_label_quality(workspace, data / "coco")
        novel, val = set((data / "coco/novel.txt").read_text().split()), read_dataset(workspace / "out/ingest/val")
        found, model = read_detections(workspace / "out/predict/detector.parquet"), workspace / "out/package"
        result["novel F1 at the default and the best threshold"] = f1_scores(
            val, found, novel, ModelConfig.load(model).threshold
        )
    print(json.dumps(result | {"stages": cost.stages}), flush=True)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument(
        "rows",
        nargs="*",
        metavar="ROW",
        help=", ".join(ROWS) + "; few-shot adds to clean, and names asks assisted's model",
    )
    args = parser.parse_intermixed_args()
    for row in args.rows or ROWS:
        run_row(row, args.data, args.work, args.set)


if __name__ == "__main__":
    main()
