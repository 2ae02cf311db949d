import json
import shutil
import subprocess
import sys
from dataclasses import replace

import torch
from PIL import Image
from safetensors.torch import load_file

from owd_core.cache import digest
from owd_core.data.images import open_photo
from owd_core.data.sources import Source, snapshot
from owd_core.data.tables import read_dataset, read_detections, read_pseudo_labels, write_dataset
from owd_core.memory.entries import Entries, photo_id
from owd_core.pretrained.patches import PatchEncoder
from owd_core.stages.__main__ import run_stage
from tests.stages.conftest import found_share


def test_held_back_photos_stay_out_of_the_memory_and_the_labels(finished):
    out = finished.root / "out"
    held_back = {sample.photo.sha for sample in read_dataset(out / "split").samples if sample.held_back}
    labels, entries = (
        read_pseudo_labels(out / "mine/labels.parquet"),
        Entries.load(out / "package/memory.safetensors"),
    )
    assert held_back and "cat" in {label.label for label in labels}
    assert not held_back & {label.sha for label in labels}
    assert not set(map(photo_id, held_back)) & set(entries.photos.tolist())


def test_neither_shards_nor_a_lost_cache_change_a_result(finished, copy):
    shutil.rmtree(copy.root / ".owd/cache")
    for stage in (["caption", "val"], ["embed", "val"], ["mine", ""], ["predict", ""]):
        for index in range(2):
            run_stage(copy.root, *stage, shard=(index, 2))
        run_stage(copy.root, *stage)
    assert digest(copy.root / "out") == digest(finished.root / "out")


def test_a_new_threshold_runs_no_backbone(copy, monkeypatch):
    monkeypatch.delattr(PatchEncoder, "__call__")
    before = len(read_pseudo_labels(copy.root / "out/mine/labels.parquet"))
    copy.run({"mine.threshold": 0.001}, first="mine", last="index")
    assert len(read_pseudo_labels(copy.root / "out/mine/labels.parquet")) > before


def test_examples_take_the_place_of_mined_boxes_but_not_of_true_ones(copy, tmp_path):
    training = read_dataset(copy.root / "out/split")
    boxed = next(sample for sample in training.samples if sample.labels)
    (tmp_path / "examples").mkdir()
    open_photo(copy.root, boxed.photo).save(tmp_path / "examples/a.png")
    names = ["cat", boxed.labels[0]]
    tree = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
        "annotations": [{"image_id": 1, "category_id": number, "bbox": [50 * number, 9, 40, 40]} for number in (0, 1)],
    }
    (tmp_path / "examples/boxes.json").write_text(json.dumps(tree))
    snapshot(Source("examples", tmp_path / "examples/boxes.json"), copy.root)
    for stage in (["ingest", "examples"], ["caption", "examples"], ["embed", "examples"], ["package"]):
        run_stage(copy.root, *stage)

    mined, true = ([category.name for category in training.categories].index(name) for name in names)
    before, after = (
        Entries.load(copy.root / "out" / stage / "memory.safetensors").labels.bincount()
        for stage in ("index", "package")
    )
    assert before[mined] > 1 == after[mined] and after[true] == before[true] + 1
    assert load_file(copy.root / "out/package/classes.safetensors")["few_shot"].nonzero().tolist() == [[mined]]


def test_fixed_ap_gets_every_detection_whatever_the_limit_per_image(copy):
    most = []
    for protocol in ("lvis", "lvis-fixed"):
        copy.run(
            {"predict.max_detections": 2, "predict.open_ended": False, "evaluate.protocol": protocol}, first="package"
        )
        most.append(
            max(len(each.labels) for each in read_detections(copy.root / "out/predict/detector.parquet").values())
        )
    assert most[0] == 2 and most[1] > 20


def test_two_processes_train_one_detector(copy):
    before = load_file(copy.root / "out/propose/network.safetensors")
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command = [sys.executable, "-m", *launcher, "--local-addr=127.0.0.1", "-m", "owd_core.stages", "train"]
    subprocess.run(command, cwd=copy.root, check=True)
    after = load_file(copy.root / "out/train/network.safetensors")
    assert not torch.equal(before["head.gains"], after["head.gains"])
    assert [step for step, _ in json.loads((copy.root / "out/train/curves.json").read_bytes())["train/class"]] == [
        20,
        40,
    ]
    copy.run({}, first="package")
    assert found_share(copy.root) > 0.8


def test_captions_alone_are_enough_by_selective_search(copy):
    training = read_dataset(copy.root / "out/split")
    bare = [
        replace(s, boxes=s.boxes[:0], labels=(), crowd=(), areas=(), exhaustive=frozenset(), held_back=False)
        for s in training.samples
    ]
    write_dataset(copy.root / "out/split", replace(training, samples=tuple(bare[:40])))
    copy.run({"align.steps": 100}, first="align")
    assert not load_file(copy.root / "out/propose/network.safetensors")["localises"]
    assert len(read_pseudo_labels(copy.root / "out/mine/labels.parquet")) > 10
    assert found_share(copy.root) > 0.3


def test_a_blank_image_gets_no_label_whatever_its_caption_says(copy, tmp_path):
    (tmp_path / "blank").mkdir()
    Image.new("RGB", (320, 240), "white").save(tmp_path / "blank/blank.png")
    (tmp_path / "blank/blank.txt").write_text("A cat.")
    snapshot(Source("captions", tmp_path / "blank"), copy.root)
    copy.run({"mine.threshold": 0}, last="embed")
    run_stage(copy.root, "mine")
    (blank,) = (s.photo.sha for s in read_dataset(copy.root / "out/split").samples if "blank" in s.photo.name)
    labelled = {label.sha for label in read_pseudo_labels(copy.root / "out/mine/labels.parquet")}
    assert labelled and blank not in labelled


def test_the_papers_backbones_and_fusion_encoder_can_be_selected(copy):
    changes = {
        "patches.model": "microsoft/resnet-50",
        "patches.cells": 35,
        "align.words": "sentence-transformers/all-MiniLM-L6-v2",
    }
    changes |= {"align.mlm_itm": True, "mine.attention": "fusion", "align.batch_size": 16, "align.cells": 20}
    copy.run(changes | {"propose.steps": 0, "train.steps": 0, "propose.epochs": 1, "train.epochs": 1}, first="embed")
    assert load_file(copy.root / "out/package/aligner.safetensors")["v2l.linear.weight"].shape == (384, 2048)
    curves = json.loads((copy.root / "out/align/curves.json").read_bytes())
    assert curves["align/mlm"][-1][1] < curves["align/mlm"][0][1]
    assert all(found.labels for found in read_detections(copy.root / "out/predict/detector.parquet").values())
