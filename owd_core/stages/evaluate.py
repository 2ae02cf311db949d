"""Score each variant's detections on `val`, and write the metrics, the tables and the report."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from owd_core.data.tables import read_detections
from owd_core.evaluation.classes import class_table
from owd_core.evaluation.columns import Predictions
from owd_core.evaluation.evidence import MAIN, OTHER_VARIANTS, Result, evidence_table, flat_metrics
from owd_core.evaluation.groups import check_novel, novel_names
from owd_core.evaluation.matches import Matches
from owd_core.evaluation.report.mistakes import find_mistakes
from owd_core.evaluation.report.page import Report, render
from owd_core.evaluation.report.pictures import write_pictures
from owd_core.evaluation.scoring import Benchmark
from owd_core.stages.context import Context
from owd_core.stages.outputs import METRICS


def run(context: Context) -> None:
    params, predict, mine = context.params, context.output_of("predict"), context.output_of("mine")
    val, examples, training = map(context.dataset, ("val", "examples", "training"))
    known = {category.name for category in (*val.categories, *examples.categories, *training.categories)}
    check_novel(novel_names(params.evaluate.novel, context.root) or (), known)
    benchmark = Benchmark.of(val, params.evaluate, training, context.root)

    def scored(variant: str) -> tuple[Result, Matches]:
        found = Predictions.of(read_detections(predict / f"{variant}.parquet"), benchmark.truth)
        return Result.of(benchmark, found, params.evaluate.resamples, params.seed)

    others = [name for name in OTHER_VARIANTS if (predict / f"{name}.parquet").exists()]
    results = {variant: scored(variant)[0] for variant in context.progress.track("evaluate", others)}
    results[MAIN], matches = scored(MAIN)
    threshold = _read(predict / METRICS)["threshold"]
    pseudo_labels = context.pseudo_labels()
    assisted = bool(params.proposals.pretrained or params.train.pretrained)
    few_shot = any(sample.labels for sample in examples.samples)
    report = Report(
        benchmark=benchmark,
        setting=["assisted"] * assisted + ["few-shot"] * few_shot,
        evidence=evidence_table(benchmark, results),
        classes=class_table(benchmark, results, training, examples, pseudo_labels),
        threshold=threshold,
        mistakes=find_mistakes(benchmark.truth, matches, threshold),
        pseudo_labels=pseudo_labels,
        mining=_read(mine / METRICS),
        unfound=set(_read(mine / "classes.json")["unfound"] if (mine / "classes.json").exists() else ()),
    )

    metrics = benchmark.headline(results[MAIN].scores) | flat_metrics(report.evidence)
    _write(context.out / METRICS, metrics | {"assisted": int(assisted), "few_shot": int(few_shot)})
    header = {"version": 1, "protocol": benchmark.protocol, "setting": report.setting}
    _write(context.out / "evidence.json", header | {"rows": [row.flat() for row in report.evidence]})
    _write(context.out / "per_class.json", [asdict(row) for row in report.classes])
    page = render(report, context.root, {"val": val, "examples": examples, "train": training})
    (context.out / "report.html").write_bytes(page.encode())
    shown, detections = [sample.photo for sample in val.samples], read_detections(predict / f"{MAIN}.parquet")
    write_pictures(context.out / "pictures", context.root, shown, detections, threshold)


def _read(file: Path) -> Any:
    return json.loads(file.read_bytes())


def _write(file: Path, content: object) -> None:
    file.write_text(json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n", "utf-8")
