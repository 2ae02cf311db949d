"""What each release stored still works: its own code makes a workspace, and today's takes that over."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from owd_core import Detector
from owd_flows.cli import app
from owd_flows.workspace import Workspace
from owd_flows.workspace.parameters import flatten
from tests.flows.harness import Owd, free_port, listening

pytestmark = pytest.mark.faults
RELEASES = {"0.1.0": "4622142"}
"""The commit of each release that brought a new format of workspaces, tables or model folders."""
ROOT = Path(__file__).parents[2]
PHOTO = "sample/images/val_00.jpg"
BEST = 20  # boxes compared: far down the list, near-ties can change places


@pytest.fixture(scope="module", params=RELEASES)
def owd(request, tmp_path_factory):
    """Today's command, in the release's workspace."""
    folder, port = tmp_path_factory.mktemp("upgrade"), free_port()
    archive = subprocess.check_output(["git", "archive", RELEASES[request.param]], cwd=ROOT)
    (release := folder / "release").mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=release, check=True)
    owd = Owd(
        folder / "workspace", PREFECT_API_URL=f"http://127.0.0.1:{port}/api", PREFECT_HOME=str(folder / "prefect")
    )
    with listening(port, "prefect", "server", "start", "--no-ui", "--no-services", environment=owd.environment):
        old = owd.environment | {"PYTHONPATH": f"{release}:{release / 'flows'}:{ROOT / 'tests/flows'}"}
        subprocess.run([sys.executable, Path(__file__).with_name("make_workspace.py")], cwd=folder, env=old, check=True)
        yield owd


def read_boxes(file):
    found = json.loads(file.read_bytes())
    names = {category["id"]: category["name"] for category in found["categories"]}
    best = found["annotations"][:BEST]
    return [names[each["category_id"]] for each in best], np.array([[*each["bbox"], each["score"]] for each in best])


def assert_same_boxes(owd, model, version):
    """`owd detect`, in this process to spare its imports, against what the release found with that version."""
    folder = owd.root.parent
    arguments = ["detect", folder / PHOTO, "--model", model, "--threshold", 0, "--out", folder / "boxes.json"]
    app(["-C", str(owd.root), *map(str, arguments)], standalone_mode=False)
    (labels, values), (expected_labels, expected) = (
        read_boxes(folder / name) for name in ("boxes.json", f"boxes-{version}.json")
    )
    assert len(labels) == BEST and labels == expected_labels
    np.testing.assert_allclose(values, expected, atol=0.002)


def test_history_and_reports(owd):
    assert [(each["version"], each["model_version"]) for each in owd.history()][:2] == [(1, 1), (2, 2)]
    owd("report", "--model", 1)
    assert "astronaut" in (owd.root / "reports/version-1.html").read_text(encoding="utf-8")


def test_each_version_finds_the_same_boxes(owd):
    first, second = (read_boxes(owd.root.parent / f"boxes-{number}.json")[1] for number in (1, 2))
    assert not np.allclose(first, second, atol=0.1)
    assert_same_boxes(owd, 1, version=1)
    assert_same_boxes(owd, 2, version=2)


def test_the_export_finds_the_same_boxes(owd):
    export = owd.root.parent / "export"
    assert_same_boxes(owd, export, version=2)
    (found,) = Detector.load(export).detect([owd.root.parent / PHOTO], threshold=0.0)
    assert list(found.labels[:BEST]) == read_boxes(owd.root.parent / "boxes-2.json")[0]


def test_a_run_keeps_the_settings_and_is_judged_against_the_old_champion_then_rolls_back(owd):
    before = flatten(Workspace(owd.root).read("params.yaml"))
    owd("run", "--set", "train.steps=15")
    after = flatten(Workspace(owd.root).read("params.yaml"))
    assert {key for key in before.keys() & after.keys() if before[key] != after[key]} == {"train.steps"}
    third = owd.history()[2]
    assert third["model_version"] == 3 and "than version 2: AP" in third["promotion"]

    owd("rollback", 1)
    assert [each["version"] for each in owd.history() if each["current"] and each["aliases"]] == [1]
    assert_same_boxes(owd, "champion", version=1)
    assert_same_boxes(owd, owd.root / "out/package", version=1)
    assert owd.tool("git", "status", "--porcelain") == ""
