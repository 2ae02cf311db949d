import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from owd_core.data.records import Category, Dataset
from owd_core.errors import OwdError
from owd_core.evaluation.report.stamp import Stamp, stamped
from tests.evaluation.workspace import BOXED, CAPTION, NAMES, PHOTO, evaluated


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.text += text


def report_in(out):
    return (out / "report.html").read_text("utf-8")


@pytest.fixture
def run(tmp_path, invent, as_records, params):
    truth, results = invent(0, False)
    for category, name in zip(truth["categories"], NAMES, strict=True):
        category["name"] = name
    val, detections = as_records(truth, results)

    def run(changes=(), val=val, examples=Dataset(), out="evaluate"):  # noqa: B008
        out = evaluated(tmp_path, params.changed(dict(changes)), val, detections, examples, out)
        return out, json.loads((out / "metrics.json").read_bytes())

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
    page = Page(report_in(run()[0]))
    assert all(text in page.text for text in [*NAMES, CAPTION, PHOTO.name])
    assert (page.tags.count("script"), page.tags.count("img")) == (1, 0)
    assert not [name for name, _ in page.attributes if name.startswith("on")]
    anchors = {f"#{value}" for name, value in page.attributes if name == "id"}
    addresses = {value for name, value in page.attributes if name in ("href", "src")}
    assert {address[:16] for address in addresses - anchors} == {"data:image/webp;"}
    assert f"No box was given or found for 1 class: {NAMES[4]}." in page.text


def test_a_stamp_names_the_version_and_compares_only_like_with_like(run):
    page = report_in(run()[0])
    stamp = Stamp(NAMES[0], 3, "0123456789" * 4, "2026-05-06T07:08:09+02:00", ap=0.25, previous=2, previous_ap=0.2)
    named = Page(stamped(page, stamp))
    assert all(
        text in named.text for text in (f"{NAMES[0]} version 3", "01234567, 2026-05-06 07:08", "+5.0 from AP 20")
    )
    assert (named.tags.count("script"), named.tags.count("h1")) == (1, 1)
    assert "+5.0 from" not in Page(stamped(page, replace(stamp, comparable=False))).text
    assert "Against version" not in stamped(page, replace(stamp, previous=None))
    assert stamped("<h1>A page with no slot</h1>", stamp) == "<h1>A page with no slot</h1>"


def test_the_same_input_gives_the_same_bytes(run):
    first, second = (
        {file.name: file.read_bytes() for file in run(out=out)[0].rglob("*.*")} for out in ("first", "second")
    )
    assert first == second


def test_with_no_val_nothing_is_scored_and_the_pseudo_labels_still_show(run):
    out, metrics = run(val=Dataset())
    assert {value for key, value in metrics.items() if "AP" in key} == {None}
    assert CAPTION in Page(report_in(out)).text


@pytest.mark.parametrize("helped", [False, True])
def test_a_result_says_what_help_it_had(run, helped):
    examples = Dataset((BOXED,), (Category(NAMES[2]),)) if helped else Dataset()
    out, metrics = run({"proposals.pretrained": "a/detector" if helped else None}, examples=examples)
    text = Page(report_in(out)).text
    assert metrics["assisted"] == metrics["few_shot"] == ("Assisted" in text) == ("Few-shot" in text) == helped


def test_an_unknown_novel_class_is_refused(run):
    with pytest.raises(OwdError, match=r"'missing\.txt'"):
        run({"evaluate.novel": "missing.txt"})
