import json
import math

import numpy as np
import pytest

from owd_core.data import text
from owd_core.data.formats.coco import write_results
from owd_core.data.records import Category, Detections
from owd_core.errors import OwdError

BOX = [2, 3, 10, 20]


def test_sparse_ids_survive_and_an_empty_parent_is_dropped(desk):
    desk.image("a.jpg")
    categories = [
        {"id": 2900000, "name": "ray", "supercategory": "creatures"},
        {"id": 3, "name": "creatures", "supercategory": "none"},
        {"id": 0, "name": "eel", "supercategory": "creatures"},
        {"id": 7, "name": "person", "supercategory": "person"},
    ]
    annotations = [{"id": 0, "image_id": 1, "category_id": number, "bbox": BOX} for number in (0, 2900000)]
    images = [{"id": 1, "file_name": "a.jpg"}]
    dataset = desk.add("train", desk.json("a.json", images=images, annotations=annotations, categories=categories))
    assert {category.name: category.id for category in dataset.categories} == {"ray": 2900000, "eel": 0, "person": 7}
    assert desk.boxes(dataset) == {"a.jpg": [("eel", [2, 3, 12, 23]), ("ray", [2, 3, 12, 23])]}
    assert desk.left_out() == {"parent category with no box": ["creatures"]}


def test_image_ids_stay_distinct(desk):
    ids = ["img_a", "007", 7, "7"]
    images = [{"id": key, "file_name": desk.image(f"{n}.jpg").name} for n, key in enumerate(ids)]
    annotations = [{"id": n, "image_id": key, "category_id": 1, "bbox": [n, 0, 5, 5]} for n, key in enumerate(ids)]
    file = desk.json("a.json", images=images, annotations=annotations, categories=[{"id": 1, "name": "x"}])
    desk.add("val", file)
    found = {sample.photo.id: sample.boxes[:, 0].tolist() for sample in desk.ingest("val").samples}
    assert found == {"img_a": [0], "007": [1], 7: [2], "7": [3]}


def test_boxes_are_clipped_or_reported(desk):
    boxes = {
        "edge": [-1, 20, 10, 11.5],
        "flat": [5, 5, 0, 5],
        "backwards": [9, 9, -4, 5],
        "outside": [41, 0, 5, 5],
        "nan": [math.nan, 0, 5, 5],
        "null": [None, 0, 5, 5],
        "short": [1, 2],
    }
    dataset = desk.add("train", desk.coco("a.json", {"a.jpg": list(boxes.items())}))
    assert desk.boxes(dataset) == {"a.jpg": [("edge", [0, 20, 9, 30])]}
    assert dataset.samples[0].areas == (90,)
    assert desk.left_out() == {
        "annotation without a bbox of four numbers": ["a.jpg: short"],
        "box with a coordinate that is not a number": ["a.jpg: nan", "a.jpg: null"],
        "box of zero size": ["a.jpg: flat", "a.jpg: backwards"],
        "box outside the image": ["a.jpg: outside"],
    }


@pytest.mark.parametrize(("role", "exhaustive"), [("train", {"cat"}), ("val", {"cat", "dog"}), ("examples", set())])
def test_a_class_with_no_box_is_absent_only_in_val(desk, role, exhaustive):
    file = desk.coco("a.json", {"a.jpg": [("cat", BOX)], "b.jpg": []}, {"cat": 1, "dog": 2})
    assert desk.field(desk.add(role, file), "exhaustive") == {"a.jpg": exhaustive, "b.jpg": exhaustive}


def test_lvis_lists_say_what_is_fully_boxed(desk):
    desk.image("pictures/val2017/1.jpg")
    image = {"id": 1, "coco_url": "http://example.org/val2017/1.jpg"}
    image |= {"neg_category_ids": [3], "not_exhaustive_category_ids": [2]}
    categories = [
        {"id": n, "name": name, "synonyms": [name, "s"], "frequency": "r"} for n, name in enumerate("abcd", 1)
    ]
    annotations = [
        {"image_id": 1, "category_id": n, "bbox": BOX, "area": 55.5, "segmentation": [[1, 2, 3, 4, 5, 6]]}
        for n in (1, 2)
    ]
    file = desk.json("lvis.json", images=[image], annotations=annotations, categories=categories)
    dataset = desk.add("val", file, images=desk.files / "pictures")
    assert desk.field(dataset, "exhaustive") == {"1.jpg": {"a", "c"}}
    assert dataset.samples[0].areas == (55.5, 55.5)
    assert dataset.categories[0] == Category("a", ("s",), 1, "r")


@pytest.mark.parametrize("written", ["a\\0.jpg", "./a/0.jpg", "images\\a\\0.jpg", "C:\\set\\a\\0.jpg", "/mnt/a/0.jpg"])
def test_paths_from_other_machines(desk, written):
    desk.image("images/a/0.jpg", (33, 30))
    desk.image("images/0.jpg")
    file = desk.json("a.json", images=[{"id": 1, "file_name": written}], categories=[{"id": 1, "name": "x"}])
    assert desk.add("train", file, images=desk.files / "images").samples[0].photo.width == 33


def test_numbers_as_a_data_frame_writes_them_and_accents_as_macos_does(desk):
    desk.image("cafe\u0301.jpg")
    images = [{"id": 1.0, "file_name": "café.jpg", "width": 40.0, "height": "30"}]
    annotations = [{"image_id": "1", "category_id": 2.0, "bbox": ["2", 3.0, 10, 20], "iscrowd": 1.0}]
    file = desk.json("a.json", images=images, annotations=annotations, categories=[{"id": 2, "name": "x"}])
    dataset = desk.add("train", file)
    assert desk.boxes(dataset) == {"café.jpg": [("x", [2, 3, 12, 23])]}
    assert dataset.samples[0].crowd == (True,)


def test_a_missing_image_is_not_swapped_for_its_namesake(desk):
    desk.image("0.jpg")
    file = desk.coco("a.json", {"a/0.jpg": [("x", BOX)], "b/0.jpg": [("y", BOX)]})
    (desk.files / "b/0.jpg").unlink()
    assert list(desk.boxes(desk.add("train", file))) == ["a/0.jpg"]
    assert list(desk.left_out().values()) == [["b/0.jpg"]]


@pytest.mark.parametrize(
    ("file", "image", "path"),
    [
        ("valid/_annotations.coco.json", "valid/a.jpg", ""),
        ("annotations/instances_default.json", "images/default/a.jpg", ""),
        ("annotations/instances_val2017.json", "val2017/a.jpg", "annotations/instances_val2017.json"),
    ],
)
def test_usual_layouts_need_no_options(desk, file, image, path):
    desk.image(image)
    desk.json(file, images=[{"id": 1, "file_name": "a.jpg"}], categories=[{"id": 1, "name": "x"}])
    assert len(desk.add("val", desk.files / path).samples) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"categories": []}, "add it as `captions`"),
        ({"categories": [{"id": 1, "name": "x"}, {"id": 1, "name": "y"}]}, "'x' and 'y' one id"),
        ({"categories": [{"id": n, "name": f"c{n}"} for n in range(25_001)]}, "limit of 25,000"),
        ({"images": [{"id": 1, "file_name": "a.jpg"}, {"id": 1, "file_name": "b.jpg"}]}, "one id, 1"),
        ({"images": [{"id": 1, "file_name": "gone.jpg"}]}, "pass --images"),
        ({"images": [{"file_name": "a.jpg"}]}, r"`id`.*images\[0\]"),
        ({"annotations": [{"image_id": 1, "category_id": 1, "bbox": [0.1, 0.1, 0.5, 0.5]}]}, "in pixels"),
        ({"annotations": [{"image_id": 1, "category_id": 9, "bbox": BOX}]}, "unlisted class"),
    ],
)
def test_refusals_name_the_cause(desk, change, message):
    tree = json.loads(desk.coco("a.json", {"a.jpg": [("x", BOX)]}).read_bytes())
    with pytest.raises(OwdError, match=message):
        desk.add("train", desk.json("a.json", **tree | change))


def test_an_oversized_file_is_refused_unread(desk):
    with (file := desk.files / "a.json").open("wb") as stream:
        stream.truncate(text.MAX_FILE_BYTES + 1)
    with pytest.raises(OwdError, match="limit of 4 GB"):
        desk.add("train", file)


def test_results_are_a_dataset_with_the_users_ids(desk):
    desk.image("a/0.jpg")
    found = Detections(np.float32([[1, 2, 11, 22], [0, 0, 5, 5]]), np.float32([0.75, 0.5]), ("café", "new"))
    file = desk.files / "found.json"
    write_results(file, [("a/0.jpg", (40, 30), found)], [Category("plain"), Category("café", id=7)])
    tree = json.loads(file.read_bytes())
    assert {category["name"]: category["id"] for category in tree["categories"]} == {"plain": 8, "café": 7, "new": 9}
    assert [(a["id"], a["bbox"], a["score"]) for a in tree["annotations"]] == [
        (1, [1, 2, 10, 20], 0.75),
        (2, [0, 0, 5, 5], 0.5),
    ]
    assert desk.add("val", file).samples[0].labels == ("café", "new")


def test_real_files(desk, real_data):
    images = real_data / "coco" / "images"
    dataset = desk.add("val", real_data / "lvis" / "val.json", images=images)
    assert (desk.summary.images, desk.summary.boxes, len(dataset.categories)) == (63, 661, 1203)
    desk.add("val", real_data / "aquarium")
    assert (desk.summary.images, desk.summary.classes) == (127, 7)
    desk.add("val", real_data / "bccd")
    assert (desk.summary.images, desk.summary.classes) == (87, 3)
