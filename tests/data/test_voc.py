import pytest

from owd_core.errors import OwdError

BOXED = [("nuts & bolts", [10, 5, 30, 25])]


def xml(filename="stale.jpg", edges=(11, 6, 30, 25), extra=""):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(*edges)
    return (
        f"<annotation><filename>{filename}</filename><size><width>40</width><height>30</height></size>"
        f"<object><name> nuts &amp; bolts </name>{extra}{box}</object></annotation>"
    )


@pytest.fixture
def voc(desk):
    for stem, split in (("a", "train"), ("b", "val")):
        desk.image(f"JPEGImages/{stem}.jpg")
        desk.write(f"Annotations/{stem}.xml", xml())
        desk.write(f"ImageSets/Main/{split}.txt", f"{stem}\r\n")
    desk.write("ImageSets/Main/trainval.txt", "a\nb\n")
    return desk.files


@pytest.mark.parametrize(
    ("role", "split", "stems"), [("train", None, "a"), ("val", None, "b"), ("train", "trainval", "ab")]
)
def test_splits(desk, voc, role, split, stems):
    assert desk.boxes(desk.add(role, voc, split=split)) == {f"{stem}.jpg": BOXED for stem in stems}


def test_the_annotations_folder_keeps_to_the_split(desk, voc):
    assert list(desk.boxes(desk.add("val", voc / "Annotations"))) == ["b.jpg"]


def test_an_unknown_split_lists_the_others(desk, voc):
    with pytest.raises(OwdError, match=r"no split 'test'.*val, train, trainval"):
        desk.add("val", voc, split="test")


def test_a_flat_folder(desk):
    for name in ("a.jpg", "a.png", "renamed.jpg", "bare.jpg", "click.jpg"):
        desk.image(name)
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    desk.write("a.xml", xml("a.png", extra=f"<difficult>1</difficult>{part}"))
    desk.write("other.xml", xml("C:\\set\\renamed.jpg", ("11.0", "6,0", 30, 25)))
    desk.write("click.xml", xml(edges=(5, 5, 5, 5)))
    desk.write("broken.xml", "<annotation>")
    dataset = desk.add("train", desk.files)
    assert desk.boxes(dataset) == {"a.png": BOXED, "renamed.jpg": BOXED, "click.jpg": []}
    assert desk.field(dataset, "exhaustive")["click.jpg"] == {"nuts & bolts"}
    assert desk.field(dataset, "crowd")["a.png"] == (True,)
    reasons = desk.left_out()
    assert reasons["image without a label file"] == ["a.jpg", "bare.jpg"]
    assert reasons["box of zero size"] == ["click.jpg: nuts & bolts"]
    assert reasons["label file that matches no image"] == ["broken.xml"]
