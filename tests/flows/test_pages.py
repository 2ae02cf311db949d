"""MLflow and Prefect in Chromium, from the addresses that `owd ui` prints."""

import re

import pytest

from tests.chromium import chromium
from tests.flows.harness import Owd, free_port

pytestmark = pytest.mark.faults


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def address(printed, server):
    return re.search(rf"{server}: (\S+)", printed)[1]


def test_mlflow_opens_on_the_runs_and_its_viewer_finds_a_class(browser, owd):
    with Owd(owd.root, **owd.environment).serving("--mlflow-port", free_port()) as printed:
        user, password = re.search(r"Sign in with (\w+):(\w+)", printed).groups()
        tab = browser.new_page(http_credentials={"username": user, "password": password})
        tab.set_default_timeout(120_000)
        tab.goto(address(printed, "MLflow"))
        tab.get_by_role("link", name="version 1", exact=True).click()
        tab.get_by_text("Promoted:").wait_for()
        tab.goto(tab.url.partition("?")[0] + "/artifacts/report.html")
        report = tab.frame_locator("iframe")
        assert report.locator("h1").text_content() == "sample version 1"
        report.get_by_role("link", name="Find a class").click()
        tab.keyboard.type("rock\n")
        assert report.locator("[open] summary bdi").text_content() == "rocket"


def test_prefect_opens_on_any_port_and_shows_the_runs_summary(browser, trained, servers):
    tab = browser.new_page()
    tab.set_default_timeout(120_000)
    tab.goto(address(servers.printed, "Prefect"))
    tab.locator("[type=password]").fill(":".join(servers.login))
    tab.keyboard.press("Enter")
    tab.get_by_role("link", name="sample: version 1").first.click()
    tab.get_by_role("tab", name="Artifacts").click()
    tab.get_by_text("Version 1").first.wait_for()
