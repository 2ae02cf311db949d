import math

import numpy as np
import pytest
import torch

from owd_core.data.records import Category, Photo, Sample
from owd_core.detection.calibration import CALIBRATION, calibrate
from owd_core.detection.network import Scored
from owd_core.detection.postprocessing import select
from owd_core.detection.settings import PostProcessing
from owd_core.detection.zero_shot import blend
from owd_core.features.teaching import ZeroShotClassifier
from owd_core.pretrained.loading import ZeroShotSettings
from owd_core.pretrained.name_bank import NameBank

BOXES = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30]])


def test_each_class_blends_the_teacher_in_by_its_own_weight():
    scored = Scored(BOXES[:1], torch.full((1, 3), 0.04), 0, torch.tensor([0.8]), torch.full((1, 3), 0.8))
    assert blend(scored, torch.tensor([0, 0.5, 1])).scores[0].tolist() == pytest.approx([0.04, 0.16, 0.64])


def test_a_name_that_was_not_asked_for_competes_unless_it_is_a_synonym():
    sofa, table = torch.eye(2)
    bank = NameBank((), ("couch", "table"), torch.zeros(0, 2), torch.stack([sofa, table]))
    classify = ZeroShotClassifier.of(sofa[None], bank, ZeroShotSettings(sharpness=5, margin=1))
    expected = [1 / (1 + math.exp(-6)), 1 / (1 + math.exp(4))]
    assert classify(torch.stack([sofa, table]))[:, 0].tolist() == pytest.approx(expected)


def test_a_teacher_that_misleads_is_dropped_and_one_threshold_suits_every_kind_of_class():
    def photo(name):
        sample = Sample(
            Photo(name, name, 40, 40, name), BOXES[:1].numpy(), ("cell",), (False,), (100,), frozenset({"cell"})
        )
        return sample, Scored(BOXES, torch.tensor([[0.7], [0.5]]), 0, torch.ones(2), torch.tensor([[0.01], [0.9]]))

    def selected(scored, how):
        return select(blend(scored, torch.tensor([how.teacher_weight])), ["cell"], 0.5, PostProcessing(9), 0.5)

    (boxed, _, unseen), threshold = calibrate(map(photo, "abcdefghijkl"), selected, [Category("cell")])
    assert boxed.teacher_weight == 0 < unseen.teacher_weight and threshold == pytest.approx(0.6)
    at_its_own = Scored(BOXES[:1], torch.tensor([[CALIBRATION.thresholds[2]]]))
    found = select(at_its_own, ["new"], 0.5, PostProcessing(9), 0.5, torch.tensor([unseen.exponent]))
    assert np.allclose(found.scores, threshold)


def test_with_no_limit_every_class_keeps_its_boxes():
    scored = Scored(BOXES, torch.tensor([[0.9, 0.2, 0.0], [0.1, 0.8, 0.0]]))
    limited, every = (select(scored, "abc", 0.5, PostProcessing(limit), 0.5) for limit in (2, None))
    assert limited.labels == ("a", "b") and every.labels == ("a", "b", "b", "a")
