import numpy as np
import pytest

from owd_core.data.formats.coco import write_results
from owd_core.data.records import Category, Detections
from owd_core.errors import OwdError
from owd_core.evaluation.files import evaluate_files

BOXES = [[0, 0, 10, 10], [20, 20, 10, 10], [40, 40, 10, 10]]


def truth_of(*images):
    """Each image has a box of its own, so that a wrong join costs AP."""
    return {
        "images": list(images),
        "categories": [{"id": 2900000, "name": "安全帽"}, {"id": 0, "name": "café"}],
        "annotations": [
            {"id": number, "image_id": image["id"], "category_id": 0, "bbox": BOXES[number]}
            for number, image in enumerate(images)
        ],
    }


def named(*names):
    return truth_of(*({"id": 10 - number, "file_name": name} for number, name in enumerate(names)))


@pytest.fixture
def detected(tmp_path):
    """What `owd detect --out` writes: its own ids for images and classes."""

    def detected(*names, label="café"):
        results = [
            (name, (64, 64), Detections(np.float32([[x, y, x + w, y + h]]), np.float32([0.9]), (label,)))
            for name, (x, y, w, h) in zip(names, BOXES, strict=False)
        ]
        write_results(tmp_path / "detected.json", results, [Category("other", id=0), Category(label, id=5)])
        return tmp_path / "detected.json"

    return detected


@pytest.mark.parametrize("official", [False, True])
@pytest.mark.parametrize("protocol", ["coco", "lvis", "lvis-fixed"])
def test_truth_scored_as_predictions_is_perfect_whatever_its_ids(save, protocol, official):
    truth = truth_of({"id": "img_a"}, {"id": "007"}, {"id": 7})
    file = save("truth.json", truth)
    for predictions in file, save("list.json", truth["annotations"]):
        assert evaluate_files(file, predictions, protocol, official)["AP"] == pytest.approx(1)


def test_ids_that_look_alike_are_different_images(save):
    truth = truth_of({"id": "007"}, {"id": 7})
    swapped = [truth["annotations"][0] | {"image_id": 7}, truth["annotations"][1] | {"image_id": "007"}]
    assert evaluate_files(save("truth.json", truth), save("results.json", swapped))["AP"] == 0


def test_ids_written_as_floats_are_read(save):
    results = [{"image_id": 10.0, "category_id": 0.0, "bbox": BOXES[0], "score": 1}]
    assert evaluate_files(save("t.json", named("a.jpg")), save("r.json", results))["AP"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("truth", "names"),
    [
        (named("a/0.jpg", "b/0.jpg", "a/0.png"), ["a/0.jpg", "b/0.jpg", "a/0.png"]),
        (named("images\\a\\0.jpg", "./images/b/0.jpg"), ["a/0.jpg", "b/0.jpg"]),
        (named("0.jpg", "cafe\u0301.jpg"), ["val/0.jpg", "val/café.jpg"]),
        (truth_of({"id": 5, "coco_url": "http://images.example/val2017/5.jpg"}), ["5.jpg"]),
    ],
)
def test_a_dataset_of_detections_is_joined_by_names(save, detected, truth, names):
    assert evaluate_files(save("truth.json", truth), detected(*names))["AP"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("truth", "names"),
    [
        (["a.jpg"], ["a.jpg", "stray.jpg"]),
        (["a/0.jpg"], ["b/0.jpg"]),
        (["a/0.jpg", "b/0.jpg"], ["0.jpg"]),
        (["0.jpg"], ["a/0.jpg", "b/0.jpg"]),
    ],
)
def test_an_unknown_or_ambiguous_image_is_refused_by_name(save, detected, truth, names):
    with pytest.raises(OwdError, match=f"'{names[-1]}'"):
        evaluate_files(save("truth.json", named(*truth)), detected(*names))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"image_id": "10"}, "does not list: '10'"),
        ({"category_id": 5}, "does not have: 5, and of no other"),
        ({"score": float("nan")}, "not finite"),
        ({"bbox": [1, 2, 3]}, "bbox"),
    ],
)
def test_a_faulty_result_is_refused(save, fault, message):
    truth = named("a.jpg")
    with pytest.raises(OwdError, match=message):
        evaluate_files(save("truth.json", truth), save("results.json", [truth["annotations"][0] | fault]))


def test_classes_that_the_truth_lacks_are_named(save, detected, caplog):
    truth = named("a.jpg")
    file = save("truth.json", truth)
    with pytest.raises(OwdError, match="'coffee'"):
        evaluate_files(file, detected("a.jpg", label="coffee"))

    results = [*truth["annotations"], truth["annotations"][0] | {"category_id": 99}]
    assert evaluate_files(file, save("results.json", results))["AP"] == pytest.approx(1)
    assert "99" in caplog.text


def test_a_repeated_image_id_and_an_unknown_protocol_are_refused(save):
    truth, none = save("truth.json", truth_of({"id": 1}, {"id": 1})), save("results.json", [])
    with pytest.raises(OwdError, match="image id 1 more than once"):
        evaluate_files(truth, none)
    with pytest.raises(OwdError, match="'voc'"):
        evaluate_files(truth, none, "voc")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y, w, h: [x / 52, y / 52, w / 52, h / 52], "in pixels"),
        (lambda x, y, w, h: [x, y, x + w, y + h], "two corners"),
    ],
)
def test_results_in_another_convention_are_refused(save, change, message):
    truth = truth_of(*({"id": number, "width": 52, "height": 52} for number in range(3)))
    results = [box | {"bbox": change(*box["bbox"])} for box in truth["annotations"] * 2 if box["image_id"]]
    with pytest.raises(OwdError, match=message):
        evaluate_files(save("t.json", truth), save("r.json", results))


def test_category_ids_shifted_by_one_are_named(save):
    truth = named("a.jpg")
    with pytest.raises(OwdError, match=r"shifted by one.*Subtract 1"):
        evaluate_files(save("t.json", truth), save("r.json", [truth["annotations"][0] | {"category_id": 1}]))


def test_a_file_name_in_the_results_counts_before_their_image_id(save):
    truth = named("a.jpg", "b.jpg")
    results = [
        box | {"image_id": 9, "file_name": name}
        for box, name in zip(truth["annotations"], ["a.jpg", "b.jpg"], strict=True)
    ]
    assert evaluate_files(save("t.json", truth), save("r.json", results))["AP"] == pytest.approx(1)


def test_the_truth_is_read_as_owd_add_reads_it(save, detected):
    truth = named("a.jpg")
    truth["annotations"][0] |= {"image_id": "10", "bbox": [0, 0, 10, 10], "attributes": {"rotation": 90}}
    assert evaluate_files(save("t.json", truth), detected("a.jpg", label="Café"))["AP"] == pytest.approx(1)
    truth["annotations"][0]["attributes"]["rotation"] = 45  # which doubles the area of its bounds
    assert evaluate_files(save("t.json", truth), detected("a.jpg"))["AP75"] == 0
