"""The whole flow with `--profile large`, every role swapped for a tiny model of its real class."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from benchmarks.random_models import KINDS
from owd_core import Detector
from owd_core.data.images import open_photo
from owd_core.data.tables import read_dataset, read_detections, read_pseudo_labels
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


def test_every_role_of_the_large_profile_takes_part_from_init_to_detections(tiny, teach_captioner, picture, tmp_path):
    root = tmp_path / "workspace"
    changes = BRIEF | {key: tiny(role) for key, role in ROLES.items()}
    answer = json.dumps({"scene": "desk", "caption": "A desk.", "objects": ["kind1", "kind2"]})
    changes["caption.model"] = teach_captioner([picture((320, 224))], [answer], max_names=30)
    workspace = creation.create(root, profile="large", sample=True)
    parameters.update(workspace, changes)
    for stage in graph.plan(workspace):
        run_stage(root, *stage.name.split("@"))

    out = root / "out"
    assert read_pseudo_labels(out / "mine/labels.parquet")[0].heat.shape == (8, 8)  # BLIP's grid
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

    # Random weights find nothing, so AP cannot show that the photos reach the network. Its scores on them can.
    sample = read_dataset(out / "ingest/val").samples[0]
    photo, scored = open_photo(root, sample.photo), read_detections(out / "predict/detector.parquet")[sample.photo.sha]
    again, noise = detector.detect([photo, Image.effect_noise(photo.size, 64)], threshold=0)
    assert again.labels == scored.labels and np.allclose(again.scores, scored.scores, rtol=1e-3)
    assert not np.allclose(noise.scores[:5], scored.scores[:5], rtol=1e-3)
