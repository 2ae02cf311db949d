import numpy as np
import pytest

from owd_core.errors import OwdError

SIZE = np.array([40, 30])
RANDOM = np.random.default_rng(0)
SIDES = RANDOM.uniform(0.3, 0.6, (40, 2))
LOW = RANDOM.random((40, 2)) * (1 - SIDES)
WRITTEN = {"corner": np.c_[LOW, SIDES], "centre": np.c_[LOW + SIDES / 2, SIDES], "corners": np.c_[LOW, LOW + SIDES]}


def coco(desk, rows):
    return desk.coco("a.json", {"a.jpg": [("cat", list(row)) for row in rows]})


def yolo(desk, rows):
    desk.image("a.jpg")
    desk.write("classes.txt", "cat")
    return desk.write("a.txt", "\n".join(" ".join(map(str, [0, *row])) for row in rows)).parent


@pytest.mark.parametrize(
    ("write", "rows", "message"),
    [
        (coco, WRITTEN["corners"] * np.tile(SIZE, 2), "as two corners"),
        (coco, WRITTEN["centre"] * np.tile(SIZE, 2), "as a centre and a size"),
        (coco, WRITTEN["corner"], "not as shares"),
        (yolo, WRITTEN["corners"], "as two corners"),
        (yolo, WRITTEN["corner"], "as a corner and a size"),
        (yolo, WRITTEN["centre"] * np.tile(SIZE, 2), "in pixels"),
    ],
)
def test_another_convention_is_named(desk, write, rows, message):
    with pytest.raises(OwdError, match=message):
        desk.add("train", write(desk, rows))


def test_boxes_that_really_cross_the_edge_are_kept_and_counted(desk):
    rows = [[-10, 5, 20, 10], [30, 5, 20, 10], [5, 25, 10, 6], [5, 5, 5, 5]]
    assert len(desk.add("train", coco(desk, rows)).samples[0].labels) == 4
    assert desk.summary.lines()[-1].startswith("Kept 2 (box cut by a third or more")


@pytest.mark.parametrize(
    "row",
    [
        "0.25 0.4 0.75 0.4 0.75 0.6 0.25 0.6",
        "0.25 0.4 0.75 0.4 0.75 0.6 0.25 0.6 0.9",
        "0.25 0.4 0.5 0.45 0.75 0.4 0.75 0.6 0.25 0.6",
        "0.5 0.5 0.5 0.2 0.9 17",
        "0.5 0.5 0.5 0.2 0.3 0.45 0.6 0.45 0.5 0.55",
        "0.5 0.5 0.5 0.2 0.3 0.45 2 0 0 0",
    ],
    ids=["oriented", "confidence", "polygon", "track", "landmarks", "visibility"],
)
def test_polygons_are_told_from_boxes_with_further_columns(desk, row):
    assert desk.boxes(desk.add("train", yolo(desk, [row.split()]))) == {"a.jpg": [("cat", [10, 12, 30, 18])]}
