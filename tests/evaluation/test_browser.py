"""The report in Chromium, with 1,203 classes: from a file, and in a frame like that of MLflow's viewer."""

from dataclasses import replace

import pytest

from owd_core.data.records import Category
from tests.chromium import chromium
from tests.evaluation.workspace import CAPTION, NAMES, evaluated

SANDBOXED = """([html, sandbox]) => {
  const frame = Object.assign(document.createElement("iframe"), {width: 1200, height: 700, sandbox});
  frame.src = URL.createObjectURL(new Blob([html], {type: "text/html"}));
  document.body.append(frame);
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def report(browser, tmp_path_factory, invent, as_records, params):
    truth, results = invent(0, False)
    for category, name in zip(truth["categories"], NAMES, strict=True):
        category["name"] = name
    val, detections = as_records(truth, results)
    val = replace(val, categories=(*val.categories, *(Category(f"Café_{number}") for number in range(1197))))
    quick = params.changed({"evaluate.resamples": 10})
    return evaluated(tmp_path_factory.mktemp("report"), quick, val, detections) / "report.html"


@pytest.fixture
def tab(browser):
    faults, tab = [], browser.new_page(viewport={"width": 1280, "height": 800})
    tab.set_default_timeout(20_000)
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("dialog", lambda dialog: faults.append(dialog.message))
    yield tab
    tab.close()
    assert not faults


def framed(tab, report, sandbox):
    tab.evaluate(SANDBOXED, [report.read_text("utf-8"), sandbox])
    return tab.frame_locator("iframe")


def listed(page, column=1):
    cell = f"details:visible > summary > :nth-child({column})" + " bdi" * (column == 1)
    return page.locator(cell).all_text_contents()


@pytest.mark.parametrize("width", [1280, 390])
def test_the_verdict_is_on_the_first_screen_and_no_score_is_off_it(tab, report, width):
    tab.set_viewport_size({"width": width, "height": 800})
    tab.goto(report.as_uri())
    for part in ".lead", ".cards", ".worst div":
        box = tab.locator(part).first.bounding_box()
        assert box["y"] + box["height"] < 800
    for score in "summary > :nth-child(2)", "tr:has-text('This model') td":
        box = tab.locator(score).first.bounding_box()
        assert box["x"] + box["width"] <= width
    assert tab.evaluate("document.documentElement.scrollHeight") < 5000
    tab.locator(".worst a").first.click()
    assert tab.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("in_frame", [False, True])
def test_a_class_is_reached_by_link_by_search_and_by_sorting(tab, report, in_frame):
    page = framed(tab, report, "allow-scripts") if in_frame else tab.goto(report.as_uri()) and tab
    opened, search = page.locator("details[open] > summary bdi"), page.get_by_role("searchbox")
    search.fill("cafe 119")
    assert sorted(listed(page)) == ["Café_119", *(f"Café_119{digit}" for digit in range(7))]
    search.press("Enter")
    assert opened.text_content() == "Café_119"

    link = page.locator(".worst a").first
    link.click()
    assert opened.is_visible()
    assert opened.text_content() == link.text_content()

    scores = [float(score) for score in listed(page, 2)[:5]]
    for descending in False, True:
        page.get_by_role("button", name="AP").first.click()
        assert [float(score) for score in listed(page, 2)[:5]] == sorted(scores, reverse=descending)
    page.get_by_role("button", name="Show all").click()
    assert len(listed(page)) == 1203


def test_a_small_pseudo_label_is_enlarged_beside_its_photo_and_its_text_stays_text(tab, report):
    tab.goto(report.as_uri())
    tab.get_by_role("searchbox").fill(NAMES[0])
    tab.get_by_role("searchbox").press("Enter")
    assert tab.locator("[open] .pair .crop path").bounding_box()["width"] > 24
    tab.locator("[open] .pair").click()
    larger = tab.get_by_role("dialog")
    assert larger.locator("svg:visible").count() == 3
    assert larger.locator("text:visible").all_text_contents() == [NAMES[2], NAMES[3], NAMES[0]]
    assert CAPTION in larger.text_content()
    tab.keyboard.press("ArrowRight")
    assert CAPTION not in larger.text_content()
    larger.get_by_role("button", name="Close").click()
    assert not larger.is_visible()


def test_with_no_script_every_class_is_listed_and_opens(tab, report):
    page = framed(tab, report, "")
    page.locator("summary", has_text=NAMES[3]).click()
    assert "from the teacher" in page.locator("[open] .pair").inner_text()
    page.locator("summary").nth(1202).click()
    assert page.locator("[open] .place").is_visible()
