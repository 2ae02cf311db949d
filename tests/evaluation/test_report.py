import numpy as np
import pytest
from PIL import Image

from owd_core.data.records import Category, Dataset, Detections, Photo, PseudoLabel, Sample
from owd_core.evaluation.classes import ClassRow
from owd_core.evaluation.columns import GroundTruth, Predictions
from owd_core.evaluation.matches import match
from owd_core.evaluation.report import tiles
from owd_core.evaluation.report.advice import label_next
from owd_core.evaluation.report.mistakes import false_alarms, misses

ON, LOOSE, AWAY = [0, 0, 20, 20], [10, 0, 30, 20], [50, 50, 70, 70]


@pytest.mark.parametrize(
    ("found", "miss", "alarm"),
    [
        ([(ON, 0.9, "cat")], None, None),
        ([], "Nothing was detected here.", None),
        ([(ON, 0.2, "cat")], "Found, but scored only 0.20.", None),
        ([(ON, 0.9, "dog")], "Taken for dog.", "Labelled as cat."),
        ([(LOOSE, 0.9, "cat")], "The nearest box fits badly.", "The right class, but the box fits badly."),
        ([(ON, 0.9, "cat"), (ON, 0.8, "cat")], None, "A second box on an object already found."),
        ([(ON, 0.9, "cat"), (AWAY, 0.8, "cat")], None, "Nothing is labelled here."),
    ],
)
def test_each_mistake_is_given_its_cause(found, miss, alarm):
    photo = Photo("a", "a.jpg", 100, 100, "a.jpg")
    sample = Sample(photo, np.float32([ON]), ("cat",), (False,), (400.0,), frozenset({"cat", "dog"}))
    truth = GroundTruth.of(Dataset((sample,), (Category("cat"), Category("dog"))))
    boxes, scores, labels = zip(*found, strict=True) if found else ((), (), ())
    detections = {"a": Detections(np.float32(boxes).reshape(-1, 4), np.float32(scores), labels)}
    matches = match(truth, Predictions.of(detections, truth), "coco")
    missed = misses(truth, matches, detections, {"a": photo}, 0.5)
    assert [each.cause for each in missed] == ([miss] if miss else [])
    assert [each.cause for each in false_alarms(truth, matches, 0.5)] == ([alarm] if alarm else [])


def test_advice_prefers_weak_thin_classes_that_val_can_judge():
    rows = [
        ClassRow("solved", val_boxes=50, AP50=0.95),
        ClassRow("not in val"),
        ClassRow("one val box", val_boxes=1, AP50=0),
        ClassRow("plenty", training_boxes=5000, val_boxes=50, AP50=0.2),
        ClassRow("some", training_boxes=40, val_boxes=50, AP50=0.2),
        ClassRow("mined", pseudo_labels=30, val_boxes=50, AP50=0.3),
        ClassRow("bare", val_boxes=50, AP50=0.2),
    ]
    assert [(row.name, step) for row, step in label_next(rows)] == [
        ("bare", "examples"),
        ("mined", "correct"),
        ("some", "train"),
        ("plenty", "inspect"),
        ("one val box", "examples"),
    ]


@pytest.mark.parametrize("size", [(400, 100), (100, 400)])
def test_heat_and_box_line_up_in_the_far_corner(size):
    width, height = size
    heat = np.zeros((height // 50, width // 50), np.uint8)
    heat[-1, -1] = 255
    mined = PseudoLabel("a", "cat", (width - 50, height - 50, width, height), 0.9, "", heat)
    tile = np.asarray(tiles.heat_tile(Image.new("RGB", size, "grey"), mined)).astype(int)
    side = round(50 * tiles.TILE / 400)
    rows, columns = np.nonzero((tile == tiles.DETECTED).all(axis=2))
    assert (rows.min(), columns.min()) == (tile.shape[0] - side, tile.shape[1] - side)
    redness = tile[..., 0] - tile[..., 2]
    assert redness[-side // 2, -side // 2] > 80
    assert redness[0, 0] == 0


def test_the_contact_sheet_is_bounded_and_spans_the_confidences():
    names = [f"class {number}" for number in range(1203)]
    labels = [PseudoLabel("a", name, ON, step / 10, "", None) for name in names for step in range(1, 9)]
    sheet = tiles.contact_sheet(labels, names[::-1])
    assert sum(map(len, sheet.values())) == tiles.TILE_BUDGET
    assert [mined.confidence for mined in sheet["class 1202"]] == [0.8, 0.1]
