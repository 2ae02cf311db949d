import base64
import io

import numpy as np
import pytest
from PIL import Image

from owd_core.data.records import Category, Dataset, Detections, Photo, PseudoLabel, Sample
from owd_core.evaluation.classes import ClassRow
from owd_core.evaluation.columns import GroundTruth, Predictions
from owd_core.evaluation.matches import match
from owd_core.evaluation.report import advice, gallery, pictures, templates
from owd_core.evaluation.report.mistakes import Mistake, find_mistakes

ON, BESIDE, LOOSE, AWAY = [0, 0, 20, 20], [4, 0, 24, 20], [10, 0, 30, 20], [50, 50, 70, 70]
CAT = [(ON, "cat")]


def mistakes_of(true, found, protocol="coco", exhaustive=("cat", "dog")):
    boxes, labels = zip(*true, strict=True)
    photo, count = Photo("a", "a.jpg", 100, 100, "a.jpg"), len(true)
    sample = Sample(photo, np.float32(boxes), labels, (False,) * count, (400.0,) * count, frozenset(exhaustive))
    truth = GroundTruth.of(Dataset((sample,), (Category("cat"), Category("dog"))))
    boxes, scores, labels = zip(*found, strict=True) if found else ((), (), ())
    detections = {"a": Detections(np.float32(boxes).reshape(-1, 4), np.float32(scores), labels)}
    return find_mistakes(truth, match(truth, Predictions.of(detections, truth), protocol), 0.5)


@pytest.mark.parametrize(
    ("true", "found", "misses", "alarms"),
    [
        (CAT, [(ON, 0.9, "cat")], [], []),
        (CAT, [], ["not_found"], []),
        (CAT, [(ON, 0.2, "cat")], ["low_score"], []),
        (CAT, [(ON, 0.9, "dog")], ["confused"], ["confused"]),
        (CAT, [(LOOSE, 0.9, "cat")], ["loose"], ["loose"]),
        (CAT, [(ON, 0.9, "cat"), (ON, 0.8, "cat")], [], ["duplicate"]),
        (CAT, [(ON, 0.9, "cat"), (AWAY, 0.8, "cat")], [], ["background"]),
        ([*CAT, (BESIDE, "cat")], [(ON, 0.9, "cat")], ["merged"], []),
        # A box of another object is not the cause, whether it is right, doubled or loose.
        ([*CAT, (BESIDE, "dog")], [(BESIDE, 0.9, "dog")], ["not_found"], []),
        ([*CAT, (BESIDE, "dog")], [(BESIDE, 0.9, "dog"), (ON, 0.1, "cat")], ["low_score"], []),
        ([*CAT, (BESIDE, "dog")], [(BESIDE, 0.9, "dog"), (ON, 0.8, "dog")], ["not_found"], ["duplicate"]),
        ([*CAT, (LOOSE, "cat")], [(LOOSE, 0.9, "cat")], ["not_found"], []),
        ([*CAT, ([12, 0, 32, 20], "dog")], [(BESIDE, 0.9, "dog")], ["not_found", "loose"], ["loose"]),
    ],
)
def test_each_mistake_is_given_its_cause(true, found, misses, alarms):
    mistakes = mistakes_of(true, found)
    assert [each.cause for each in mistakes.misses] == misses
    assert [each.cause for each in mistakes.false_alarms] == alarms


def test_a_confusion_names_both_classes_and_keeps_the_low_score():
    mistakes = mistakes_of(CAT, [(ON, 0.9, "dog"), (ON, 0.25, "cat")])
    assert [(each.label, each.other, each.score) for each in mistakes.misses] == [("cat", "dog", 0.25)]
    assert [(each.label, each.other) for each in mistakes.false_alarms] == [("dog", "cat")]


def test_a_box_that_the_protocol_cannot_judge_is_not_blamed():
    mistakes = mistakes_of(CAT, [(ON, 0.9, "dog")], "lvis", exhaustive=["cat"])
    assert ([each.cause for each in mistakes.misses], mistakes.false_alarms) == (["not_found"], [])


def test_the_worst_classes_are_those_of_lowest_ap_that_val_can_judge():
    rows = [
        ClassRow("solved", val_boxes=50, AP=0.8, AP50=0.95),
        ClassRow("not in val"),
        ClassRow("one val box", val_boxes=1, AP=0, AP50=0),
        ClassRow("plenty", training_boxes=5000, val_boxes=50, AP=0.1, AP50=0.2),
        ClassRow("some", training_boxes=40, val_boxes=50, AP=0.15, AP50=0.2),
        ClassRow("mined well", pseudo_labels=30, val_boxes=50, AP=0.3, AP50=0.5),
        ClassRow("mined wrongly", pseudo_labels=30, val_boxes=50, AP=0, AP50=0),
    ]
    assert [(row.name, advice.next_step(row)) for row in advice.worst(rows)] == [
        ("mined wrongly", "examples"),
        ("plenty", "inspect"),
        ("some", "train"),
        ("mined well", "correct"),
        ("one val box", "examples"),
    ]
    assert [row.name for row in rows if advice.doubtful(row)] == ["mined wrongly"]


def test_small_numbers_keep_their_sign_and_size():
    gains = [templates.gain(value) for value in (-0.0003, 0.0003, -1e-9, 0.0123)]
    assert gains == [templates.MINUS + "0.03", "+0.03", "0.0", "+1.2"]
    assert [templates.confidence(value) for value in (0.512, 0.0041, 1e-5)] == ["0.51", "0.004", "under 0.001"]


def pixels(panel):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(panel.uri.partition(",")[2])))).astype(int)


@pytest.mark.parametrize("size", [(400, 100), (100, 400)])
def test_crop_and_heat_line_up_in_the_far_corner_of_a_red_photo(size):
    width, height = size
    image, box = Image.new("RGB", size, "red"), (width - 10, height - 10, width, height)
    image.paste("blue", box)
    crop = pictures.crop(image, [box])
    assert (crop.x + crop.width, crop.y + crop.height, crop.width) == (width, height, pictures.SMALLEST_CROP)
    assert (pixels(crop)[..., 2] > 128).sum() == pytest.approx(100, abs=25)
    assert pixels(crop)[-5, -5, 2] > 200

    heat = np.zeros((height // 50, width // 50), np.uint8)
    heat[-1, -1] = 255
    colourfulness = np.ptp(pixels(pictures.heat_map(image, heat)), axis=2)
    assert colourfulness[-12, -12] > 100
    assert colourfulness[0, 0] < 5


def test_among_1203_classes_each_gets_a_picture_and_the_worst_get_all():
    labels = [PseudoLabel("a", "cat", ON, step / 10) for step in range(10, 0, -1)]
    misses = [Mistake(sha, "cat", "not_found", ON, None, None) for sha in "aabcd"]
    shown = list(gallery.within_budget(dict.fromkeys(range(1203), gallery.Gallery(misses, labels, [], []))).values())
    cost = sum(gallery.COST[kind] * len(subjects) for each in shown for kind, subjects in vars(each).items())
    assert cost == gallery.BUDGET
    assert all(each.misses for each in shown)
    assert [label.confidence for label in shown[0].pseudo_labels] == [0.9, 0.7, 0.5, 0.3, 0.1]
    assert [miss.sha for miss in shown[0].misses] == ["a", "b", "c"]
