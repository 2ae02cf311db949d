"""A seeded run of a few steps, against a record of its losses and detections. A refactoring must not move them.

After a deliberate change of method, write the record again with OWD_TEST_RECORD=1.
"""

import json
import os
from pathlib import Path

import pytest

from owd_core.data.tables import read_detections
from owd_flows.workspace import creation
from tests.stages.conftest import run

RECORD = Path(__file__).with_name("recorded.json")
TINY = {"precision": "fp32", "patches.cells": 48, "proposals.pretrained": None, "caption.max_names": 10}
TINY |= {"embedder.model": "sentence-transformers/all-MiniLM-L6-v2", "caption.model": "microsoft/resnet-50"}
for stage in ("align", "propose", "train"):
    TINY |= {f"{stage}.steps": 4, f"{stage}.epochs": 0}


def test_losses_and_detections_are_as_recorded(tmp_path):
    workspace = creation.create(tmp_path / "sample", sample=True)
    run(workspace, TINY)
    curves = (json.loads(file.read_bytes()) for file in sorted(workspace.root.glob("out/*/curves.json")))
    losses = {name: points[-1][1] for stage in curves for name, points in stage.items()}
    detections = {
        file.stem: [
            [found.labels[0], round(float(found.scores[0]), 5), [round(edge, 2) for edge in found.boxes[0].tolist()]]
            for found in list(read_detections(file).values())[:4]
            if found.labels
        ]
        for file in sorted(workspace.root.glob("out/predict/*.parquet"))
    }
    if os.environ.get("OWD_TEST_RECORD"):
        RECORD.write_text(json.dumps({"losses": losses, "detections": detections}, indent=1) + "\n")
    recorded = json.loads(RECORD.read_bytes())
    # Processors round differently, and training amplifies that.
    assert losses == pytest.approx(recorded["losses"], rel=2e-3)
    assert detections == {
        variant: [[label, pytest.approx(score, abs=2e-3), pytest.approx(box, abs=0.5)] for label, score, box in best]
        for variant, best in recorded["detections"].items()
    }
