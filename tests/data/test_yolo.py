import pytest

from owd_core.errors import OwdError

ROW = "1 0.5 0.5 0.5 0.2\n"
BOXED = [("no", [10, 12, 30, 18])]


@pytest.mark.parametrize("names", ["[007, no]", "{1: no, 0: 007}", "\n  - '007'\n  - no"])
def test_names_as_a_list_or_a_map(desk, names):
    desk.image("train/images/a.jpg")
    desk.write("train/labels/a.txt", ROW)
    dataset = desk.add("train", desk.write("data.yaml", f"train: ../train/images\nnames: {names}\n"))
    assert [(category.name, category.id) for category in dataset.categories] == [("007", 0), ("no", 1)]
    assert desk.boxes(dataset) == {"a.jpg": BOXED}


def test_empty_and_absent_label_files_are_background(desk):
    for name in "abc":
        desk.image(f"images/train/{name}.jpg")
    desk.write("labels/train/a.txt", ROW)
    desk.write("labels/train/b.txt", "")
    desk.write("data.yaml", "path: /another/machine\ntrain: images/train\nnames: [x, no]")
    dataset = desk.add("train", desk.files)
    assert desk.boxes(dataset) == {"a.jpg": BOXED, "b.jpg": [], "c.jpg": []}
    assert {sample.exhaustive for sample in dataset.samples} == {frozenset({"no"})}


def test_rows_of_every_kind(desk):
    desk.image("images/a.jpg")
    desk.write("classes.txt", "x\r\nno\r\n")
    rows = [
        "1 0.25 0.4 0.75 0.5 0.5 0.6",
        "",
        "0.0\t0.5 0.5 1 1 0.93",
        "0 0.5 0.5 1 1 0.93",
        "2 .5 .5 .1 .1",
        "0 .5 .5",
        "x",
    ]
    desk.write("labels/a.txt", "\ufeff" + "\r\n".join(rows))
    assert desk.boxes(desk.add("train", desk.files)) == {"a.jpg": [*BOXED, ("x", [0, 0, 40, 30])]}
    assert desk.left_out() == {
        "repeated row": ["a.txt, line 4"],
        "box of an unlisted class": ["a.txt, line 5: 2"],
        "row that is not a class and a box or polygon": ["a.txt, line 6", "a.txt, line 7"],
    }


def test_keypoints_are_not_taken_for_a_polygon(desk):
    desk.image("images/a.jpg")
    desk.write("labels/a.txt", ROW.strip() + " 0.1 0.1 0.9 0.9")
    file = desk.write("data.yaml", "train: images\nkpt_shape: [2, 2]\nnames: [x, no]")
    assert desk.boxes(desk.add("train", file)) == {"a.jpg": BOXED}


@pytest.mark.parametrize(
    ("role", "path", "split", "name"),
    [
        ("train", "", None, "train.jpg"),
        ("val", "data.yaml", None, "valid.jpg"),
        ("train", "", "valid", "valid.jpg"),
        ("val", "", "test", "test.jpg"),
        ("val", "test", None, "test.jpg"),
        ("train", "", "listed", "test/images/test.jpg"),
    ],
)
def test_splits(desk, role, path, split, name):
    for part in ("train", "valid", "test"):
        desk.image(f"{part}/images/{part}.jpg")
        desk.write(f"{part}/labels/{part}.txt", ROW)
    desk.write("list.txt", ".\\test\\images\\test.jpg\r\n")
    desk.write("data.yaml", "train: ../train/images\nval: [../valid/images]\nlisted: list.txt\nnames: [x, no]")
    assert desk.boxes(desk.add(role, desk.files / path, split=split)) == {name: BOXED}


def test_images_kept_apart_from_their_labels(desk):
    desk.image("photos/a.jpg")
    desk.write("set/labels/a.txt", ROW)
    desk.write("set/classes.txt", "x\nno")
    assert desk.boxes(desk.add("train", desk.files / "set", images=desk.files / "photos")) == {"a.jpg": BOXED}


@pytest.mark.parametrize(
    ("role", "config", "message"),
    [
        ("val", "train: images\nnames: [x]", "no split 'val'.*--split: train"),
        ("train", "train: images\nnames: [x]", "has a label file"),
        ("train", "train: gone\nnames: [x]", "'gone', which does not exist"),
        ("train", "train: images\nnc: 2", "needs `names`"),
        ("train", "names: [x", "not valid YAML"),
    ],
)
def test_refusals_name_the_cause(desk, role, config, message):
    desk.image("images/a.jpg")
    with pytest.raises(OwdError, match=message):
        desk.add(role, desk.write("data.yaml", config))
