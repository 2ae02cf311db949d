"""The whole flow with `--profile large`, every role swapped for a tiny model of its real class."""

import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.random_models import KINDS
from owd_core import Detector
from owd_core.data.tables import read_detections, read_pseudo_labels
from owd_core.stages.__main__ import run_stage
from owd_flows.workspace import creation, graph, parameters

pytestmark = pytest.mark.large
ROLES = {
    "patches.model": "patches",
    "embedder.model": "embedder",
    "proposals.pretrained": "proposer",
    "mine.matcher": "matcher",
    "train.pretrained": "detector",
}
BRIEF = {"precision": "fp32", "patches.cells": 48, "evaluate.resamples": 0}
BRIEF |= {"mine.threshold": 0, "train.learning_rate": 0.001}
for stage in ("align", "propose", "train"):
    BRIEF |= {f"{stage}.steps": 3, f"{stage}.epochs": 0, f"{stage}.batch_size": 4}


def owd(*arguments):
    command = [sys.executable, "-m", "owd_flows", *map(str, arguments)]
    shared = ("MLFLOW_", "PREFECT_", "OWD_")  # a contributor's own servers and cache stay out of it
    offline = {key: value for key, value in os.environ.items() if not key.startswith(shared)}
    offline["HF_HUB_OFFLINE"] = "1"
    done = subprocess.run(command, capture_output=True, text=True, env=offline, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def by_owd_run(root, changes):
    if not os.environ.get("OWD_TEST_SLOW"):
        pytest.skip("a process per stage spends minutes on imports; set OWD_TEST_SLOW=1")
    owd("init", root, "--profile", "large", "--sample")
    owd("-C", root, "run", *(f"--set={key}={value}" for key, value in changes.items()))


def in_one_process(root, changes):
    workspace = creation.create(root, profile="large", sample=True)
    parameters.update(workspace, changes)
    for stage in graph.plan(workspace):
        run_stage(root, *stage.name.split("@"))


@pytest.mark.parametrize("run", [in_one_process, by_owd_run])
def test_the_large_profile_runs_from_init_to_detections(run, tiny, teach_captioner, picture, tmp_path):
    root = tmp_path / "workspace"
    changes = BRIEF | {key: tiny(role) for key, role in ROLES.items()}
    answer = json.dumps({"scene": "desk", "caption": "A desk.", "objects": ["kind1", "kind2"]})
    changes["caption.model"] = teach_captioner([picture((320, 224))], [answer], max_names=30)
    run(root, changes)

    out = root / "out"
    assert read_pseudo_labels(out / "mine/labels.parquet")[0].heat.shape == (8, 8)  # BLIP's grid
    assert json.loads((out / "evaluate/metrics.json").read_bytes())["AP50"] is not None
    found = {
        variant: [
            detections.scores.tolist() for detections in read_detections(out / f"predict/{variant}.parquet").values()
        ]
        for variant in ("detector", "no_memory", "pretrained")
    }
    assert found["detector"] != found["no_memory"] != found["pretrained"]

    trained = load_file(out / "package/network.safetensors")["model.net.model.level_embed"]
    assert not torch.equal(trained, load_file(f"{tiny('detector')}/model.safetensors")["model.level_embed"])
    detector = Detector.load(out / "package")
    [named] = detector.detect([picture((400, 100))], open_ended=True, threshold=0)
    assert set(named.labels) == {"kind1", "kind2"}
    [detections] = detector.detect([picture((400, 100))], KINDS[:200], threshold=0)
    assert detections.labels and set(detections.labels) <= set(KINDS)
    assert (detections.boxes <= [400, 100, 400, 100]).all()
