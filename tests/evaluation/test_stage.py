import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from owd_core.data.records import Category, Dataset, Photo, PseudoLabel, Sample
from owd_core.data.tables import write_dataset, write_detections, write_pseudo_labels
from owd_core.errors import OwdError
from owd_core.stages import evaluate
from owd_core.stages.context import Context

NAMES = ["<script>alert(1)</script>", '"><img src=x onerror=1>', "安全帽", "nuts & bolts", "../x", "{{ 1+1 }}"]
CAPTION = '</figcaption><script>a caption\'s "quote"</script>'
PHOTO = Photo("t", "<b>name.png", 360, 360, "photo.png")
BOXED = Sample(PHOTO, np.float32([[0, 0, 9, 9]]), (NAMES[2],), (False,), (81.0,))


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(file.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.text += text


@pytest.fixture
def run(tmp_path, invent, as_records, params):
    truth, results = invent(0, False)
    for category, name in zip(truth["categories"], NAMES, strict=True):
        category["name"] = name
    val, detections = as_records(truth, results)
    Image.new("RGB", (360, 360), "grey").save(tmp_path / "photo.png")

    def run(changes=(), val=val, examples=Dataset(), out="evaluate"):  # noqa: B008
        context = Context(tmp_path, params.changed(dict(changes)), tmp_path / out)
        training = Dataset((BOXED,), tuple(map(Category, NAMES)))
        for folder, dataset in {"ingest/val": val, "ingest/examples": examples, "split": training}.items():
            context.output_of(folder).mkdir(parents=True, exist_ok=True)
            write_dataset(context.output_of(folder), dataset)
        predict, mine = context.output_of("predict"), context.output_of("mine")
        for folder in predict, mine, context.out:
            folder.mkdir(exist_ok=True)
        write_detections(predict / "detector.parquet", detections.items() if val.samples else ())
        write_detections(predict / "no_memory.parquet", ())
        (predict / "metrics.json").write_text('{"threshold": 0.5}', "utf-8")
        mined = PseudoLabel("t", NAMES[0], (10, 10, 90, 90), 0.8, CAPTION, np.eye(4, dtype=np.uint8) * 255)
        write_pseudo_labels(mine / "labels.parquet", [mined])
        (mine / "metrics.json").write_text('{"precision": null}', "utf-8")
        evaluate.run(context)
        return context.out, json.loads((context.out / "metrics.json").read_bytes())

    return run


def test_metrics_and_tables_agree(run):
    out, metrics = run()
    assert all(re.fullmatch(r"[\w/]+", key, re.ASCII) for key in metrics)
    assert metrics["memory_gain/AP"] == metrics["AP"] > metrics["no_memory/AP"] == 0

    classes = {row["name"]: row for row in json.loads((out / "per_class.json").read_bytes())}
    assert set(classes) == set(NAMES)
    assert classes[NAMES[-1]]["AP"] is None
    assert np.mean([classes[name]["AP"] for name in NAMES[:-1]]) == pytest.approx(metrics["AP"])
    assert classes[NAMES[2]]["AP50"] == pytest.approx(metrics["AP50_base"])

    rows = json.loads((out / "evidence.json").read_bytes())["rows"]
    (novel,) = (row for row in rows if (row["variant"], row["group"]) == ("detector", "novel"))
    assert (novel["classes"], novel["AP50_low"]) == (4, metrics["AP50_novel_low"])
    assert len(list(out.glob("pictures/*.jpg"))) == 8


def test_the_report_is_self_contained_and_keeps_text_as_text(run):
    page = Page(run()[0] / "report.html")
    assert all(text in page.text for text in [*NAMES, CAPTION, PHOTO.name])
    assert "script" not in page.tags
    assert not [name for name, _ in page.attributes if name.startswith("on")]
    assert all(value.startswith("data:image/jpeg") for name, value in page.attributes if name == "src")
    anchors = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name == "href"} <= anchors


def test_the_same_input_gives_the_same_bytes(run):
    first, second = (
        {file.name: file.read_bytes() for file in run(out=out)[0].rglob("*.*")} for out in ("first", "second")
    )
    assert first == second


def test_with_no_val_nothing_is_scored_and_the_pseudo_labels_still_show(run):
    out, metrics = run(val=Dataset())
    assert {value for key, value in metrics.items() if "AP" in key} == {None}
    assert CAPTION in Page(out / "report.html").text


@pytest.mark.parametrize("helped", [False, True])
def test_a_result_says_what_help_it_had(run, helped):
    examples = Dataset((BOXED,), (Category(NAMES[2]),)) if helped else Dataset()
    out, metrics = run({"proposals.pretrained": "a/detector" if helped else None}, examples=examples)
    text = Page(out / "report.html").text
    assert metrics["assisted"] == metrics["few_shot"] == ("assisted" in text) == ("few-shot" in text) == helped


def test_an_unknown_novel_class_is_refused(run):
    with pytest.raises(OwdError, match=r"'missing\.txt'"):
        run({"evaluate.novel": "missing.txt"})
