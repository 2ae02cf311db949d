from dataclasses import replace

import numpy as np
import pytest

from owd_core.data.records import Dataset
from owd_core.evaluation import matches
from owd_core.evaluation.bootstrap import interval, redraws, weighted_ap
from owd_core.evaluation.columns import GroundTruth, Predictions
from owd_core.evaluation.evidence import Result, evidence_table, flat_metrics
from owd_core.evaluation.protocols import class_scores
from owd_core.evaluation.scoring import Benchmark


@pytest.mark.parametrize("protocol", ["coco", "lvis", "lvis-fixed"])
@pytest.mark.parametrize("seed", range(3))
def test_a_redraw_scores_as_the_dataset_with_those_images_repeated(invent, as_records, monkeypatch, protocol, seed):
    monkeypatch.setattr(matches, "DETECTIONS_PER_PASS", 50)
    content, results = invent(seed, protocol != "coco")
    for result, rank in zip(results, np.random.default_rng(seed).permutation(len(results)), strict=True):
        result["score"] = rank / len(results)  # a tie between a photo's copies has no one order
    val, detections = as_records(content, results)
    truth = GroundTruth.of(val) if protocol == "coco" else GroundTruth.of(val).without_crowds()
    (weights,) = redraws(len(truth.images), 3, seed)
    ap = weighted_ap(truth, matches.match(truth, Predictions.of(detections, truth), protocol), weights)

    by_sha = {sample.photo.sha: sample for sample in val.samples}
    for draw, times in enumerate(weights.T):
        repeated = GroundTruth.of(Dataset(tuple(by_sha[sha] for sha in np.repeat(truth.images, times)), val.categories))
        repeated = repeated if protocol == "coco" else repeated.without_crowds()
        expected = class_scores(repeated, Predictions.of(detections, repeated), protocol).ap[:, :, 0]
        np.testing.assert_allclose(ap[:, :, draw], expected, atol=1e-9)


def test_redraws_are_seeded_and_as_large_as_the_dataset():
    first, again, other = (np.hstack(list(redraws(9, 450, seed))) for seed in (0, 0, 1))
    assert first.shape == (9, 450)
    assert (first.sum(axis=0) == 9).all()
    assert (first == again).all()
    assert (first != other).any()


def test_an_interval_is_the_spread_of_the_draws_around_the_value():
    draws = np.r_[np.linspace(0.4, 0.8, 201), np.nan]
    assert interval(0.5, draws, photos=20) == pytest.approx((0.31, 0.69))
    assert interval(0.9, draws, photos=20) == pytest.approx((0.71, 1))
    assert interval(0.5, draws, photos=1) == interval(0.5, draws[:0], photos=20) == (None, None)


def test_pairing_shows_a_gain_that_the_separate_intervals_hide(invent, as_records, params):
    val, detections = as_records(*invent(0, False, images=30))
    benchmark = Benchmark.of(val, params.evaluate, None)
    found = Predictions.of(detections, benchmark.truth)
    verdicts = matches.match(benchmark.truth, found, "coco")
    lifted = verdicts.found.score + 0.015 * verdicts.hit[:, 0]
    variants = {"no_memory": found, "pretrained": replace(verdicts.found, score=lifted)}
    variants["detector"] = variants["pretrained"]
    results = {name: Result.of(benchmark, each, 100, 0)[0] for name, each in variants.items()}
    metrics = flat_metrics(evidence_table(benchmark, results))

    assert metrics["AP50_low"] < metrics["no_memory/AP50"] < metrics["AP50"] < metrics["AP50_high"]
    assert metrics["memory_gain/AP50"] == pytest.approx(metrics["AP50"] - metrics["no_memory/AP50"])
    assert metrics["memory_gain/AP50_low"] > 0
    assert metrics["gain_over_pretrained/AP_low"] == metrics["gain_over_pretrained/AP_high"] == 0
    assert metrics["boxes"] == sum(sample.crowd.count(False) for sample in val.samples)
    assert metrics["boxes"] == metrics["boxes_rare"] + metrics["boxes_common"] + metrics["boxes_frequent"]
