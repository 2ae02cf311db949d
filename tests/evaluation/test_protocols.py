"""Our numbers against those that the reference packages compute from the same files."""

import json

import numpy as np
import pytest

from owd_core.data.records import Detections
from owd_core.evaluation import protocols
from owd_core.evaluation.files import evaluate_files
from owd_core.evaluation.official import run_lvis, run_pycocotools
from owd_core.evaluation.protocols import ClassCutoffs

COCO_KEYS = ["AP", "AP50", "AP75", "APs", "APm", "APl"]
COCO_KEYS += ["AR@1", "AR@10", "AR@100", "ARs@100", "ARm@100", "ARl@100"]


def assert_same(ours, reference):
    expected = {key: None if value == -1 else value for key, value in reference.items()}
    assert expected["AP"] > 0
    assert {key: ours[key] for key in expected} == pytest.approx(expected, abs=1e-6)


def by_pycocotools(*files):
    return dict(zip(COCO_KEYS, run_pycocotools(*files).stats, strict=True))


@pytest.mark.parametrize(("seed", "images", "per_image"), [(0, 12, 40), (1, 12, 3), (2, 3, 700)])
@pytest.mark.parametrize("official", [False, True])
class TestAgainstTheReference:
    @pytest.fixture(autouse=True)
    def a_few_classes_at_a_time(self, monkeypatch):
        monkeypatch.setattr(protocols, "DETECTIONS_PER_PASS", 100)

    def test_coco(self, invent, save, seed, images, per_image, official):
        truth, results = invent(seed, False, images, per_image)
        files = save("truth.json", truth), save("results.json", results)
        assert_same(evaluate_files(*files, official=official), by_pycocotools(*files))

    def test_lvis(self, invent, save, seed, images, per_image, official):
        truth, results = invent(seed, True, images, per_image)
        files = save("truth.json", truth), save("results.json", results)
        ours, reference = evaluate_files(*files, official=official), run_lvis(*files, per_image=300).results
        assert list(ours) == list(reference)
        assert_same(ours, reference)

    def test_lvis_fixed(self, invent, save, monkeypatch, seed, images, per_image, official):
        limit = images * per_image // 5
        monkeypatch.setattr(protocols, "FIXED_PER_CLASS", limit)
        truth, results = invent(seed, True, images, per_image)
        ranked = sorted(results, key=lambda result: -result["score"])
        kept = [
            result
            for category in truth["categories"]
            for result in [each for each in ranked if each["category_id"] == category["id"]][:limit]
        ]
        assert len(kept) < len(results)
        file = save("truth.json", truth)
        reference = run_lvis(file, save("kept.json", kept)).results
        ours = evaluate_files(file, save("results.json", results), "lvis-fixed", official)
        assert_same(ours, {key.removesuffix("@300"): value for key, value in reference.items()})


@pytest.mark.parametrize("protocol", ["coco", "lvis", "lvis-fixed"])
@pytest.mark.parametrize("official", [False, True])
def test_no_detections_score_zero_and_no_truth_is_undefined(invent, save, protocol, official):
    truth, results = invent(0, True)
    for category in truth["categories"]:
        category["frequency"] = "r" if category["id"] == 5 else "f"
    metrics = evaluate_files(save("truth.json", truth), save("none.json", []), protocol, official)
    assert (metrics["AP"], metrics["APf"], metrics["APr"], metrics["APc"]) == (0, 0, None, None)

    bare = save("bare.json", truth | {"annotations": []})
    assert set(evaluate_files(bare, save("results.json", results), protocol, official).values()) == {None}


def test_fully_labelled_data_keeps_its_false_alarms_under_lvis_rules(invent, save):
    truth, results = invent(0, False)
    for annotation in truth["annotations"]:
        annotation["iscrowd"] = 0
    files = save("truth.json", truth), save("results.json", results)
    assert evaluate_files(*files, "lvis")["AP"] == pytest.approx(by_pycocotools(*files)["AP"], abs=1e-6)


def test_cocoapi_sample(real_data, save):
    truth = json.loads((real_data / "cocoapi/instances_val2014_100.json").read_bytes())
    files = (save("truth.json", {"info": {}} | truth), real_data / "cocoapi/instances_val2014_fakebbox100_results.json")
    assert_same(evaluate_files(*files), by_pycocotools(*files))


def test_cutoffs_keep_the_best_of_each_class_and_little_else():
    scores, cutoffs = np.random.default_rng(0).random((50, 40)), ClassCutoffs(per_class=30)
    kept = [cutoffs.keep(Detections(np.zeros((40, 4)), row, ("a", "b") * 20)) for row in scores]
    of_a = sorted(score for each in kept for score, label in zip(each.scores, each.labels, strict=True) if label == "a")
    assert of_a[-30:] == sorted(scores[:, ::2].ravel())[-30:]
    assert len(of_a) < 200
