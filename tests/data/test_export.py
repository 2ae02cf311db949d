import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from owd_core.data.boxes import turn_upright
from owd_core.data.images import read_image
from owd_core.data.records import PseudoLabel
from owd_core.errors import OwdError
from owd_core.export.labels import export_labels

BOX = [2, 3, 10, 20]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=12)


def mined(sample, label, box=(20, 5, 30, 15)):
    return PseudoLabel(sample.photo.sha, label, box, 0.9, "", np.zeros((1, 1), np.uint8))


@pytest.fixture
def training(desk):
    """Cats are fully boxed in a/0.jpg. b/0.jpg and a/0.png have only captions."""
    desk.add("train", desk.coco("a.json", {"a/0.jpg": [("cat", BOX)]}, {"cat": 70, "../安 dog": 0}))
    desk.image("b/0.jpg")
    desk.image("a/0.png")
    desk.add("captions", desk.write("c.csv", "image,caption\nb/0.jpg,a dog\na/0.png,a dog"))
    return desk.split()


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_an_export_comes_back_with_its_record(desk, training, format):
    labels = [mined(sample, "../安 dog") for sample in training.samples]
    labels += [mined(sample, "cat") for sample in training.samples if sample.labels]
    exported = export_labels(desk.workspace, training, labels, desk.files / "export", format)
    assert exported[1:] == (3, 1, 3)
    desk.add("train", exported.path)
    for before, after in zip(training.samples, desk.split().samples, strict=True):
        assert (after.photo.sha, after.exhaustive) == (before.photo.sha, before.exhaustive)
        assert after.labels == (*before.labels, "../安 dog")
        np.testing.assert_allclose(after.boxes, [*before.boxes, (20, 5, 30, 15)], atol=1e-3)


def test_corrections_replace_what_was_exported(desk, training):
    labels = [mined(sample, "../安 dog") for sample in training.samples]
    file = export_labels(desk.workspace, training, labels, desk.files / "export", "coco").path
    tree = json.loads(file.read_bytes())
    (cat,) = (a for a in tree["annotations"] if "score" not in a)
    assert cat["category_id"] == 70
    tree["annotations"] = [cat | {"bbox": [20, 3, 10, 20]}]
    desk.add("train", desk.json("elsewhere/corrected.json", **tree), images=file.parent / "images")
    assert [boxes for boxes in desk.boxes(desk.split()).values() if boxes] == [[("cat", [20, 3, 30, 23])]]


def test_a_persons_boxes_win_over_mined_ones_that_come_back_later(desk, training):
    labels = [mined(sample, "../安 dog") for sample in training.samples]
    file = export_labels(desk.workspace, training, labels, desk.files / "export", "coco").path
    desk.add("train", desk.coco("dogs.json", {"b/0.jpg": [("../安 dog", BOX)]}))
    desk.add("train", file)
    assert desk.boxes(desk.split())["b/0.jpg"] == [("../安 dog", [2, 3, 12, 23])]


def test_a_rotated_photo_is_exported_upright_and_is_still_itself(desk):
    exif, stream = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    with Image.open(desk.image("a.jpg")) as image:
        image.save(stream, "JPEG", exif=exif)
    desk.write("a.jpg", stream.getvalue())
    dataset = desk.add("train", desk.coco("a.json", {"a.jpg": [("cat", BOX)]}))
    file = export_labels(desk.workspace, dataset, [], desk.files / "export", "coco").path
    with Image.open(next(file.parent.glob("images/*.png"))) as image:
        assert image.size == (30, 40) and 0x0112 not in image.getexif()
    assert desk.add("train", file).samples[0].photo.sha == dataset.samples[0].photo.sha


def test_earlier_work_is_never_overwritten(desk, training):
    with pytest.raises(OwdError, match="not empty"):
        export_labels(desk.workspace, training, [], desk.files, "coco")


@st.composite
def scenes(draw):
    size = draw(st.sampled_from([(400, 100), (100, 400)]) | st.tuples(st.integers(8, 99), st.integers(8, 99)))
    spans = [st.lists(st.integers(8, side * 4), min_size=2, max_size=2, unique=True).map(sorted) for side in size]
    names = st.text(st.characters(categories=["L", "N", "P", "S"], max_codepoint=0x2FF), min_size=1, max_size=6)
    objects = draw(st.lists(st.tuples(names, *spans), min_size=1, max_size=4, unique_by=lambda item: item[0]))
    return size, [(name, [x[0] / 4, y[0] / 4, x[1] / 4, y[1] / 4]) for name, x, y in objects]


@seeded
@given(scene=scenes())
def test_boxes_and_names_survive_coco_to_yolo_to_coco(new_desk, scene):
    desk, (size, objects) = new_desk(), scene
    desk.image("a.png", size)
    xywh = [(name, [left, top, right - left, bottom - top]) for name, (left, top, right, bottom) in objects]
    dataset = desk.add("train", desk.coco("a.json", {"a.png": xywh}))
    for format in ("yolo", "coco"):
        dataset = desk.add("train", export_labels(desk.workspace, dataset, [], desk.files / format, format).path)
        assert list(desk.boxes(dataset).values()) == [objects]


@settings(seeded, max_examples=60)
@given(
    orientation=st.integers(1, 8), corner=st.tuples(*[st.integers(0, 9)] * 2), size=st.tuples(*[st.integers(1, 9)] * 2)
)
def test_boxes_turn_as_the_pixels_do(orientation, corner, size):
    box = (*corner, corner[0] + size[0], corner[1] + size[1])
    stored = Image.new("RGB", (31, 20))
    stored.paste("white", box)
    stored.getexif()[0x0112] = orientation
    upright = read_image(stored)
    assert turn_upright(np.float32([box]), orientation, *upright.size).tolist() == [list(upright.getbbox())]
