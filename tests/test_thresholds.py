import numpy as np
import pytest

from owd_core.data.records import Detections, Photo, Sample
from owd_core.evaluation.thresholds import Curve

PHOTO = Photo("0" * 64, "a.jpg", 1000, 100, "a.jpg")


def at(*places):
    return np.array([[20 * place, 0, 20 * place + 10, 10] for place in places], np.float32)


def test_repeats_miss_while_crowds_and_unlabelled_classes_are_not_judged():
    sample = Sample(PHOTO, at(0, 1), ("cup", "cup"), (False, True), (100, 100), exhaustive=frozenset({"cup"}))
    curve = Curve.of([(Detections(at(0, 0, 1, 2), np.ones(4), ("cup", "cup", "cup", "cat")), sample)])
    assert (curve.precision.tolist(), curve.recall.tolist()) == ([1, 0.5], [1, 1])


def test_no_limit_on_the_boxes_of_one_photo():
    boxes, labels = at(*range(400)), ("cup",) * 400
    sample = Sample(PHOTO, boxes, labels, (False,) * 400, (100,) * 400, frozenset({"cup"}))
    assert Curve.of([(Detections(boxes, np.ones(400), labels), sample)]).at(0) == (1, 1)
    assert Curve.of([]).at(0) == (None, None)


def test_thresholds_for_a_precision_and_for_f1():
    sample = Sample(PHOTO, at(*range(12)), ("cup",) * 12, (False,) * 12, (100,) * 12, exhaustive=frozenset({"cup"}))
    places = [*range(9), 30, 9, 31, 32, 33]  # right 9 times, wrong, right, then wrong
    curve = Curve.of([(Detections(at(*places), 1 - np.arange(14) / 20, ("cup",) * 14), sample)])
    assert curve.lowest_reaching(0.8) == pytest.approx(0.45)  # 10 of 12
    assert curve.at(0.44) == pytest.approx((10 / 12, 10 / 12))
    assert curve.lowest_reaching(0.95) is None
    assert curve.best_f1() == pytest.approx(0.475)
