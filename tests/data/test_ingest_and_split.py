import hashlib

import numpy as np
import pytest
from PIL import Image

from owd_core.data.records import Dataset, Photo, Sample
from owd_core.data.splitting import hold_back
from owd_core.data.tables import read_hashes
from owd_core.errors import OwdError

BOX, OTHER = [2, 3, 10, 20], [25, 3, 10, 20]


def boxed(labels):
    """A dataset with a photo for each tuple of class names."""
    photos = (Photo(hashlib.sha256(bytes(n)).hexdigest(), str(n), 9, 9, "") for n in range(len(labels)))
    samples = [
        Sample(photo, np.ones((len(names), 4), np.float32), names, (False,) * len(names))
        for photo, names in zip(photos, labels, strict=True)
    ]
    return Dataset(tuple(sorted(samples, key=lambda sample: sample.photo.sha)))


def held(dataset, share):
    return {int(sample.photo.name) for sample in hold_back(dataset, share).samples if sample.held_back}


def test_a_role_without_sources_is_an_empty_dataset(desk):
    assert desk.ingest("val") == Dataset()
    assert read_hashes(desk.workspace / "out/ingest/val/hashes.txt") == {}


def test_files_that_number_a_class_differently_are_joined_by_name(desk):
    desk.add("train", desk.coco("z.json", {"a.jpg": [("cat", BOX)]}, {"cat": 1}))
    desk.add("train", desk.coco("a.json", {"b.jpg": [("cat", BOX), ("dog", BOX)]}, {"dog": 1, "cat": 2}))
    dataset = desk.ingest("train")
    assert [(category.name, category.id) for category in dataset.categories] == [("cat", 1), ("dog", None)]
    assert desk.field(dataset, "labels") == {"a.jpg": ("cat",), "b.jpg": ("cat", "dog")}
    assert desk.field(dataset, "exhaustive") == {"a.jpg": {"cat"}, "b.jpg": {"cat", "dog"}}


def test_a_later_source_corrects_only_the_classes_that_it_boxes(desk):
    first = desk.coco("z.json", {"a.jpg": [("cat", BOX), ("dog", BOX)]})
    desk.add("train", first)
    desk.add("train", desk.coco("a.json", {"a.jpg": [("cat", OTHER)]}))
    desk.add("train", first)  # syncing a source does not make it the later one
    assert desk.boxes(desk.ingest("train")) == {"a.jpg": [("dog", [2, 3, 12, 23]), ("cat", [25, 3, 35, 23])]}
    assert list(desk.left_out("ingest/train").values()) == [["a.jpg: cat"]]


def test_examples_are_pooled(desk):
    desk.add("examples", desk.coco("a.json", {"a.jpg": [("cat", BOX)]}))
    desk.add("examples", desk.coco("b.json", {"a.jpg": [("cat", OTHER)]}))
    assert desk.ingest("examples").samples[0].labels == ("cat", "cat")


def test_copies_of_val_photos_reach_no_training_input(desk):
    original = desk.image("val.jpg")
    desk.write("renamed.jpg", original.read_bytes())
    desk.write("commented.jpg", b"\xff\xd8\xff\xfe\x00\x04hi" + original.read_bytes()[2:])
    desk.image("bare/own.jpg")
    with Image.open(original) as image:
        image.save(desk.files / "bare/resaved.png")
    desk.add("val", desk.coco("val.json", {"val.jpg": [("cat", BOX)]}))
    desk.add("train", desk.coco("train.json", {"renamed.jpg": [("cat", BOX)], "a.jpg": [("cat", BOX)]}))
    desk.add("captions", desk.write("c.csv", "image,caption\ncommented.jpg,secret\na.jpg,a cat"))
    desk.add("images", desk.files / "bare")
    dataset = desk.split()
    assert desk.field(dataset, "captions") == {"a.jpg": ("a cat",), "own.jpg": ()}
    assert desk.field(dataset, "exhaustive") == {"a.jpg": {"cat"}, "own.jpg": set()}
    assert desk.left_out("split") == {"photo that is also in val": ["renamed.jpg"]}


def test_names_in_val_and_examples_do_not_change_the_split(desk):
    desk.add("train", desk.coco("train.json", {"a.jpg": [("cat", BOX)]}))
    desk.add("vocabulary", desk.write("names.txt", "emu\ncat: kitten"))
    assert [(category.name, category.synonyms) for category in desk.split().categories] == [
        ("cat", ("kitten",)),
        ("emu", ()),
    ]
    before = {file: file.read_bytes() for file in (desk.workspace / "out/split").iterdir()}
    desk.add("val", desk.coco("val.json", {"b.jpg": [("dog", BOX)]}))
    desk.add("examples", desk.coco("examples.json", {"a.jpg": [("yak", BOX)]}))
    desk.split()
    assert before == {file: file.read_bytes() for file in before}


def test_captions_alone_are_enough(desk):
    desk.image("a.jpg")
    desk.add("captions", desk.write("c.csv", "image,caption\na.jpg,a cat"))
    dataset = desk.split()
    assert (len(dataset.samples), dataset.categories) == (1, ())


def test_names_and_bare_photos_are_enough(desk):
    desk.add("images", desk.image("a.jpg"))
    desk.add("vocabulary", desk.write("names.txt", "cat"))
    dataset = desk.split()
    assert (len(dataset.samples), len(dataset.categories)) == (1, 1)


def test_nothing_to_learn_from_is_refused(desk):
    file = desk.coco("a.json", {"a.jpg": [("cat", BOX)]})
    desk.add("images", desk.files)
    with pytest.raises(OwdError, match="owd add train"):
        desk.split()
    desk.add("train", file)
    desk.add("val", file)
    with pytest.raises(OwdError, match="also in val"):
        desk.split()


def test_the_slice_holds_boxed_photos_and_stays_put_as_more_arrive():
    labels = [("cat",) if number % 2 else () for number in range(2000)]
    few, many = held(boxed(labels[:400]), 0.1), held(boxed(labels), 0.1)
    assert 70 < len(many) < 130
    assert all(number % 2 for number in many)
    assert few == {number for number in many if number < 400}


def test_scarce_labels_stay_in_training():
    assert held(boxed([("cat",)] * 9), 0.9) == set()
    chosen = held(boxed([("cat", "rare"), ("pair",), ("pair",), *[("cat",)] * 19]), 0.999)
    assert 0 not in chosen and len(chosen & {1, 2}) == 1 and len(chosen) == 11
