"""One photo in each of two splits, laid out as each tool exports it. `.png` files are generated."""

import json
import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from owd_core.data.sources import Source, fingerprint
from owd_core.errors import OwdError

CAT = [("cat", [10, 12, 30, 18])]
ROW = "0 0.5 0.5 0.5 0.2"
BNDBOX = "<bndbox><xmin>11</xmin><ymin>13</ymin><xmax>30</xmax><ymax>18</ymax></bndbox>"
VOC = f"<annotation><object><name>cat</name>{BNDBOX}</object></annotation>"
LABELME = json.dumps({"shapes": [{"label": "cat", "points": [[30, 18], [10, 12]], "shape_type": "rectangle"}]})
CVAT = '<image name="{}.png" subset="{}"><box label="cat" xtl="17" ytl="5" xbr="23" ybr="25" rotation="90"/></image>'
COCO = json.dumps(
    {
        "images": [{"id": 1, "file_name": "NAME.png"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [17, 5, 6, 20], "attributes": {"rotation": 90}}],
        "categories": [{"id": 1, "name": "cat"}],
    }
)
OBJECTS = {"bbox": [[10, 12, 20, 6]], "category": [0]}
NAMES = {"classes.txt": "cat"}


def both(files, splits=("train", "val")):
    """`files` for the photo `t` in the first split, and for `v` in the second."""
    return {
        path.replace("SPLIT", split).replace("NAME", name): text and text.replace("SPLIT", split).replace("NAME", name)
        for name, split in zip("tv", splits, strict=True)
        for path, text in files.items()
    }


YOLO = {"images/SPLIT/NAME.png": None, "labels/SPLIT/NAME.txt": ROW}
LAYOUTS = {
    "cvat ultralytics": both(YOLO | {"SPLIT.txt": "data/images/SPLIT/NAME.png"}, ("Train", "Validation"))
    | {"data.yaml": "Train: Train.txt\nValidation: Validation.txt\npath: .\nnames: {0: cat}"},
    "yolo with years": both(YOLO, ("train2017", "val2017")) | NAMES,
    "yolo with flat images": both({"images/NAME.png": None, "labels/SPLIT/NAME.txt": ROW}) | NAMES,
    "darknet": both({"obj/NAME.png": None, "obj/NAME.txt": ROW, "SPLIT.txt": "data/obj/NAME.png"}, ("a", "b"))
    | {"obj.data": "train = data/a.txt\nvalid = data/b.txt\nnames = data/obj.names", "obj.names": "cat"},
    "bare lists": both({"NAME.png": None, "NAME.txt": ROW, "SPLIT.txt": "/old/NAME.png"}) | {"labels.txt": "cat"},
    "roboflow darknet": both({"SPLIT/NAME.png": None, "SPLIT/NAME.txt": ROW, "SPLIT/_darknet.labels": "cat"}),
    "voc under annotations": both({"images/SPLIT/NAME.png": None, "annotations/SPLIT/NAME.xml": VOC}),
    "fiftyone voc": both({"SPLIT/data/NAME.png": None, "SPLIT/labels/NAME.xml": VOC}, ("train", "validation")),
    "fiftyone coco": both({"SPLIT/data/NAME.png": None, "SPLIT/labels.json": COCO}),
    "coco": both({"SPLIT/NAME.png": None, "annotations/instances_SPLIT.json": COCO}, ("train2017", "val2017"))
    | {"annotations/person_keypoints_val2017.json": COCO}
    | NAMES,
    "label studio": both(
        {"pics/NAME 1.png": None, "SPLIT.json": COCO.replace("NAME", "/data/local-files/?d=x/pics/NAME%201")}
    ),
    "labelme": both({"SPLIT/NAME.png": None, "SPLIT/NAME.json": LABELME}, ("Training", "Valid")),
    "cvat": both({"images/SPLIT/NAME.png": None})
    | {"annotations.xml": f"<annotations>{CVAT.format('t', 'train')}{CVAT.format('v', 'val')}</annotations>"},
    "open images": both(
        {
            "SPLIT/data/NAME.png": None,
            "SPLIT/metadata/classes.csv": "/m/01yrx,cat",
            "SPLIT/labels/detections.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\n"
            "NAME,/m/01yrx,.25,.75,.4,.6\nabsent,/m/01yrx,0,1,0,1",
        }
    ),
    "tensorflow": both(
        {
            "SPLIT/NAME.png": None,
            "SPLIT/_annotations.csv": "filename;class;xmin;ymin;xmax;ymax\nNAME.png;cat;10,0;12;30;18",
        }
    ),
    "hugging face": both(
        {"SPLIT/NAME.png": None, "SPLIT/metadata.jsonl": json.dumps({"file_name": "NAME.png", "objects": OBJECTS})}
    )
    | NAMES,
}


def lay_out(desk, files):
    for name, text in files.items():
        desk.image(name) if text is None else desk.write(name, text)
    return desk.files


def found(desk, role, path, **options):
    """Boxes by the first letter of the photo's file."""
    return {name.rpartition("/")[2][0]: boxes for name, boxes in desk.boxes(desk.add(role, path, **options)).items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_role_gets_its_own_split(desk, layout):
    folder = lay_out(desk, LAYOUTS[layout])
    assert found(desk, "train", folder) == {"t": CAT}
    assert found(desk, "val", folder) == found(desk, "train", folder, split="valid") == {"v": CAT}
    with pytest.raises(OwdError, match=r"no split 'nonsense'\. Choose one with --split: \w+, \w+"):
        desk.add("val", folder, split="nonsense")
    before = fingerprint(Source("val", folder))
    desk.image(str(next(folder.rglob("v*.png")).relative_to(folder)), (9, 9))
    assert fingerprint(Source("val", folder)) != before


@pytest.mark.parametrize("images", ["images", "images/val", "../moved", "../moved/val"])
def test_the_images_option_keeps_to_the_split(desk, images):
    files = {name.replace("/t.", "/v."): text for name, text in both(YOLO).items()} | {"labels/train/v.txt": ""}
    lay_out(desk, files | {"data.yaml": "train: images/train\nval: images/val\nnames: [cat]"})
    if "moved" in images:
        shutil.move(desk.files / "images", desk.files.parent / "moved")
    options = {"images": (desk.files / images).resolve()}
    assert found(desk, "val", desk.files / "data.yaml", **options) == {"v": CAT}
    assert desk.summary.images == 1
    with pytest.raises(OwdError, match="no split 'nonsense'"):
        desk.add("val", desk.files / "data.yaml", split="nonsense", **options)


def test_two_splits_that_fit_are_refused_and_other_folders_are_no_splits(desk):
    lay_out(desk, both(YOLO, ("train2014", "train2017")) | NAMES)
    with pytest.raises(OwdError, match=r"several splits like 'train'.*train2014, train2017"):
        desk.add("train", desk.files)
    for kind in ("images", "labels"):
        (desk.files / kind / "train2014").rename(desk.files / kind / "train_station")
        (desk.files / kind / "train2017").rename(desk.files / kind / "test_tube")
    assert found(desk, "train", desk.files) == {"t": CAT, "v": CAT}


def test_parquet_shards_with_images_and_class_names(desk):
    features = {"objects": {"feature": {"category": {"names": ["cat"], "_type": "ClassLabel"}}}}
    (desk.files / "data").mkdir()
    for name, shard in ("a", "train-00000-of-00002"), ("b", "train-00001-of-00002"), ("v", "validation-00000-of-00001"):
        image = {"bytes": desk.image(f"../{name}.png").read_bytes(), "path": f"{name}.png"}
        table = pa.Table.from_pylist([{"image": image, "objects": OBJECTS}])
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
        pq.write_table(table, desk.files / "data" / f"{shard}.parquet")
    assert found(desk, "train", desk.files) == {"a": CAT, "b": CAT}
    assert found(desk, "val", desk.files) == {"v": CAT}


def test_a_zip_as_downloaded(desk, tmp_path):
    lay_out(desk, LAYOUTS["cvat ultralytics"])
    with zipfile.ZipFile(archive := tmp_path / "export.zip", "w") as zipped:
        for file in desk.files.rglob("*.*"):
            zipped.write(file, file.relative_to(tmp_path))
    assert found(desk, "val", archive) == {"v": CAT}
    with pytest.raises(OwdError, match=r"export\.zip has no split 'test'"):
        desk.add("val", archive, split="test")
    archive.write_bytes(archive.read_bytes()[:200])
    with pytest.raises(OwdError, match="cannot be unpacked"):
        desk.add("val", archive)
    assert not list((desk.workspace / ".owd").iterdir())


def test_label_formats_may_be_mixed(desk):
    files = {"labels/a.txt": ROW.replace(".", ","), "labels/b.xml": VOC, "labels/c.json": LABELME}
    lay_out(desk, dict.fromkeys(["images/a.png", "images/b.jp2", "images/c.ppm"]) | files | NAMES)
    assert found(desk, "train", desk.files) == dict.fromkeys("abc", CAT)


def test_an_object_with_several_boxes(desk):
    lay_out(desk, {"a.png": None, "a.xml": VOC.replace(BNDBOX, BNDBOX + BNDBOX.replace("11", "21"))})
    assert found(desk, "train", desk.files) == {"a": [*CAT, ("cat", [20, 12, 30, 18])]}


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("b_1.txt", ROW, "label file that matches no image"),
        ("b#1.txt", "cat 0.5 0.5 0.5 0.2", "row that is not a class and a box or polygon"),
        ("b#1.txt", "0 0.9 1.1 0.3 0.6", "box with values out of the range 0 to 1"),
        ("b#1.xml", "<annotation>", "XML file that cannot be parsed"),
        ("b#1.json", '{"boxes": []}', "label file in an unknown format"),
    ],
)
def test_a_photo_that_lost_its_labels_is_not_background(desk, name, text, reason):
    lay_out(desk, {"a.png": None, "a.txt": ROW, "b#1.png": None, name: text, "c.png": None, "c.txt": ""} | NAMES)
    dataset = desk.add("train", desk.files)
    assert desk.field(dataset, "exhaustive") == {"a.png": {"cat"}, "b#1.png": set(), "c.png": {"cat"}}
    assert list(desk.left_out()) == [reason]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": ROW}, "classes.txt"),
        ({"tasks.json": '[{"annotations": [{"result": []}]}]'}, "Label Studio's own JSON"),
        ({"a.tfrecord": "x"}, "TFRecord"),
        ({"annotations.xml": "<annotations><track/></annotations>"}, "CVAT for video"),
    ],
)
def test_what_is_not_read_is_named(desk, files, message):
    with pytest.raises(OwdError, match=message):
        desk.add("train", lay_out(desk, {"a.png": None} | files))
