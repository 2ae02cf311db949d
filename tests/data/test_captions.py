import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from owd_core.data.images import photo_bytes
from owd_core.errors import OwdError

FIRST, SECOND, THIRD = 'A café, with a "sign"; <script>', "=1+1 安全帽", "NA"
EXPECTED = {"a.jpg": (FIRST, SECOND), "b/a.jpg": (THIRD,)}
QUOTED = '"' + FIRST.replace('"', '""') + '"'
CSV = f"file_name,caption\na.jpg,{QUOTED}\na.jpg,{SECOND}\nb/a.jpg,{THIRD}\n"
RECORDS = [{"image": "a.jpg", "captions": [FIRST, SECOND]}, {"image": "b/a.jpg", "captions": [THIRD]}]
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b/a.jpg"}],
    "annotations": [{"image_id": n, "caption": text} for n, text in ((1, FIRST), (1, SECOND), (2, THIRD))],
}


@pytest.fixture(autouse=True)
def photos(desk):
    desk.image("a.jpg")
    desk.image("b/a.jpg")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", CSV),
        ("c.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("c.txt", CSV.replace("file_name,", "file_name\t").replace("jpg,", "jpg\t").encode("utf-16")),
        ("c.token", f"a.jpg#0\t{FIRST}\na.jpg#1\t{SECOND}\nb/a.jpg#0\t{THIRD}"),
        ("c.csv", f"filename,path,prompt\na.jpg,a.jpg,{QUOTED}\na.jpg,a.jpg,{SECOND}\na.jpg,b/a.jpg,{THIRD}"),
        (
            "c.csv",
            "Image captions, May\n\n" + CSV.replace("\n", "\n,\n").replace("file_name,caption", "File Name, CAPTION"),
        ),
        ("c.csv", f"Caption 1;Caption 2;Image\n{QUOTED};{SECOND};a.jpg\n{THIRD};;b\\a.jpg"),
        ("c.tsv", f"path\ttext\na.jpg\t{FIRST}\na.jpg\t{SECOND}\nb/a.jpg\t{THIRD}"),
        ("c.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
        ("c.json", json.dumps(RECORDS)),
        ("c.json", "\ufeff" + json.dumps(COCO)),
    ],
    ids=["csv", "windows", "utf-16", "flickr", "paths", "title", "semicolons", "tsv", "jsonl", "records", "coco"],
)
def test_tables_as_people_save_them(desk, name, content):
    assert desk.field(desk.add("captions", desk.write(name, content)), "captions") == EXPECTED
    assert not desk.left_out()


def test_parquet_found_in_its_folder(desk):
    pq.write_table(pa.Table.from_pylist(RECORDS), desk.files / "metadata.parquet")
    assert desk.field(desk.add("captions", desk.files), "captions") == EXPECTED


def test_text_beside_each_image(desk):
    desk.write("a.txt", f"{FIRST}\r\n\r\n{SECOND}")
    desk.write("b/a.jpg.txt", THIRD)
    desk.image("bare.jpg")
    assert desk.field(desk.add("captions", desk.files), "captions") == EXPECTED | {"bare.jpg": ()}


def test_an_opening_quote_in_a_tsv_does_not_swallow_rows(desk):
    file = desk.write("c.tsv", 'image\tcaption\na.jpg\t"Stop, it says\nb/a.jpg\ta dog\n')
    assert desk.field(desk.add("captions", file), "captions") == {"a.jpg": ('"Stop, it says',), "b/a.jpg": ("a dog",)}


def test_long_captions_are_whole_up_to_the_limit(desk):
    long = "word " * 1000 + "zebra"
    file = desk.write("c.csv", f"image,caption\na.jpg,{long}\na.jpg,{long * 3}\nb/a.jpg,\n,orphan")
    assert desk.field(desk.add("captions", file), "captions") == {"a.jpg": (long,), "b/a.jpg": ()}
    assert desk.left_out() == {
        "empty caption": ["b/a.jpg"],
        "row that names no image": ["row 5"],
        "caption over 10,000 characters": ["a.jpg"],
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "a.jpg,a dog", "needs a header row"),
        ("c.csv", "image,caption\na.jpg,a dog, a cat", "line 2, has 3 cells"),
        ("c.csv", 'image,caption\na.jpg,"a dog\nb/a.jpg,a cat', "line 2.*double quotes"),
        ("c.csv", b"PK\3\4\0\0", "not a text file"),
        ("c.csv", 'image,caption\na.jpg,"a dog\nb/a.jpg,a screen of 24"', "line 2.*double quotes"),
        ("c.jsonl", '{"image": "a.jpg", "words": "a dog"}', "columns are image, words"),
        ("c.jsonl", '{"image": "a.jpg"}\n{', "line 2"),
        ("c.parquet", "text", "as Parquet"),
        ("c.json", json.dumps({"images": COCO["images"]}), "holds no captions"),
        ("c.xlsx", "", "not a captions file"),
    ],
)
def test_refusals_name_the_cause(desk, name, content, message):
    with pytest.raises(OwdError, match=message):
        desk.add("captions", desk.write(name, content))


def test_western_text_as_excel_and_notepad_save_it(desk):
    file = desk.write("c.csv", "file_name;caption\na.jpg;un café crème".encode("cp1252"))
    assert desk.field(desk.add("captions", file), "captions") == {"a.jpg": ("un café crème",)}


@pytest.mark.parametrize("mark", ["\t", "| "])
def test_two_stray_quotes_do_not_merge_rows(desk, mark):
    file = desk.write("c.csv", f'image{mark}comment\na.jpg{mark}"The cat\nb/a.jpg{mark}a screen of 24"')
    assert desk.field(desk.add("captions", file), "captions") == {
        "a.jpg": ('"The cat',),
        "b/a.jpg": ('a screen of 24"',),
    }


@pytest.mark.parametrize(("split", "expected"), [(None, {"b/a.jpg": ("A cat.",)}), ("test", {"a.jpg": ("A dog.",)})])
def test_karpathy_captions_keep_to_their_split(desk, split, expected):
    images = [
        {"filepath": "b", "filename": "a.jpg", "split": "restval", "sentences": [{"raw": "A cat."}]},
        {"filepath": "elsewhere", "filename": "a.jpg", "split": "test", "sentences": [{"raw": "A dog."}]},
    ]
    desk.json("dataset_coco.json", images=images)
    assert desk.field(desk.add("captions", desk.files, split=split), "captions") == expected


def test_a_table_in_each_split_folder(desk):
    for split in ("train", "test"):
        desk.image(f"{split}/{split}.jpg")
        desk.json(f"{split}/metadata.jsonl", file_name=f"{split}.jpg", text="a cat")
    assert desk.field(desk.add("captions", desk.files), "captions") == {"train.jpg": ("a cat",)}


def test_images_embedded_in_parquet_and_in_webdataset_shards(desk):
    image = desk.files / "a.jpg"
    shards = desk.write("tars/00000.tar", b"")
    with tarfile.open(shards, "w") as tar:
        tar.add(image, "000.jpg")
        tar.add(desk.write("text", "a cat"), "000.txt")
    rows = [{"image": {"bytes": image.read_bytes(), "path": None}, "text": "a cat"}]
    pq.write_table(pa.Table.from_pylist(rows), desk.files / "t.parquet")
    for path in (shards, shards.parent, desk.files / "t.parquet"):
        (sample,) = desk.add("captions", path).samples
        assert (sample.captions, photo_bytes(desk.workspace, sample.photo)) == (("a cat",), image.read_bytes())
