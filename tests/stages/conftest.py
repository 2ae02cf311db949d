"""The stages on the sample, with the real models, in this process."""

import shutil
from types import SimpleNamespace

import pytest

from owd_core.data.tables import read_dataset, read_detections
from owd_core.evaluation.thresholds import Curve
from owd_core.stages.__main__ import run_stage
from owd_flows.workspace import creation, graph, parameters

BRIEF = {"patches.cells": 100, "embedder.cells": 64, "proposals.pretrained": None, "evaluate.resamples": 0}
BRIEF |= {f"{stage}.steps": 40 for stage in ("align", "propose", "train")}


def run(workspace, changes, first="ingest", last="predict"):
    parameters.update(workspace, changes)
    stages = [stage.name.split("@") for stage in graph.plan(workspace)]
    names = [name for name, *_ in stages]
    for stage in stages[names.index(first) : len(names) - names[::-1].index(last)]:
        run_stage(workspace.root, *stage)


def found_share(root):
    """The best recall on `val` at a precision of a half."""
    found = read_detections(root / "out/predict/detector.parquet")
    curve = Curve.of((found[sample.photo.sha], sample) for sample in read_dataset(root / "out/ingest/val").samples)
    return curve.recall[curve.precision >= 0.5].max(initial=0)


@pytest.fixture(scope="package", autouse=True)
def private_cache():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OWD_CACHE_DIR", raising=False)
        yield


@pytest.fixture(scope="package")
def finished(private_cache, tmp_path_factory):
    workspace = creation.create(tmp_path_factory.mktemp("stages") / "sample", sample=True)
    run(workspace, BRIEF)
    return workspace


@pytest.fixture
def copy(finished, tmp_path):
    workspace = type(finished)(shutil.copytree(finished.root, tmp_path / "copy"))
    return SimpleNamespace(root=workspace.root, run=lambda *args, **options: run(workspace, *args, **options))
