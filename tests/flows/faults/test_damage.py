"""Files that are damaged, deleted or moved, and everyday habits with git and DVC."""

import json
import shutil

import pytest

from owd_flows.workspace import Workspace, storage, versions
from tests.flows.forked import ForkedOwd

pytestmark = pytest.mark.faults


def cached(owd, number, path, name):
    """One file of a version's output, in DVC's cache."""
    workspace = Workspace(owd.root)

    def place(digest):
        return owd.root / ".dvc/cache/files/md5" / digest[:2] / digest[2:]

    listing = place(storage.hashes_at(workspace, versions.numbered(workspace, number).commit)[path])
    return next(place(each["md5"]) for each in json.loads(listing.read_bytes()) if each["relpath"] == name)


def damage(file, how="zeroed"):
    content, mode = file.read_bytes(), file.stat().st_mode
    half = len(content) // 2
    file.unlink()  # it is linked to other tests' copies
    file.write_bytes(content[:half] + (bytes(len(content) - half) if how == "zeroed" else b""))
    file.chmod(mode)


def add_remote(owd):
    owd.tool("dvc", "remote", "add", "--default", "store", owd.root.parent / "remote")
    owd("run")


def summary(owd):
    return [(each["version"], each["model_version"], each["aliases"], each["promotion"]) for each in owd.history()]


def test_once_there_is_a_remote_every_version_is_on_it(owd, boxes, first_boxes, tmp_path):
    add_remote(owd)
    owd.tool("git", "clone", "--quiet", ".", tmp_path / "clone")
    clone = ForkedOwd(tmp_path / "clone", **owd.environment)
    assert boxes(clone, 1) == first_boxes
    clone("report", "--model", 2)
    clone("rollback", 1)
    assert "Nothing changed" in clone("run")
    assert [row[:3] for row in summary(clone)] == [(1, 1, ["champion"]), (2, 2, []), (3, 3, [])]


@pytest.mark.parametrize("how", ["zeroed", "truncated"])
def test_damaged_weights_are_fetched_again_or_refused(owd, boxes, first_boxes, photos, how):
    add_remote(owd)
    weights = cached(owd, 1, "out/package", "network.safetensors")
    damage(weights, how)
    assert boxes(owd, 1) == first_boxes

    (fetched,) = owd.root.glob(f".owd/versions/{owd.history()[0]['commit']}/out/package/network.safetensors")
    logged = owd.root / ".owd/artifacts" / owd.history()[0]["mlflow_run"] / "artifacts/model/artifacts/package"
    pushed = owd.root.parent / "remote" / weights.relative_to(owd.root / ".dvc/cache")
    whole = weights.read_bytes()
    for file in (weights, fetched, pushed, logged / "network.safetensors"):
        damage(file, how)
    assert "missing or damaged" in owd("detect", photos / "val_00.jpg", "--model", 1, code=1)
    assert "missing or damaged" in owd("rollback", 1, code=1)
    assert owd.tool("git", "status", "--porcelain") == ""

    pushed.unlink()
    pushed.write_bytes(whole)
    assert boxes(owd, 1) == first_boxes


def test_a_damaged_output_in_the_run_cache_is_computed_again(owd):
    page = (owd.root / "out/evaluate/report.html").read_bytes()
    owd("run", "--set", "evaluate.resamples=0", "--until", "evaluate")
    damage(cached(owd, 3, "out/evaluate", "report.html"))
    assert "still version 3" in owd("run", "--set", "evaluate.resamples=3")
    assert (owd.root / "out/evaluate/report.html").read_bytes() == page


def test_the_champion_outlives_dvc_gc(owd, boxes, first_boxes):
    owd("promote", 1)
    owd.tool("dvc", "gc", "--workspace", "--force")
    shutil.rmtree(owd.root / ".owd/versions", ignore_errors=True)
    assert "no worse than version 1: AP" in owd("run", "--set", "evaluate.resamples=4")
    assert boxes(owd, 1) == first_boxes


def test_an_amended_version_is_still_that_version(owd):
    before = summary(owd)
    owd.tool("git", "commit", "--amend", "--message", "Reworded")
    owd.tool("git", "reflog", "expire", "--expire=now", "--all")
    owd.tool("git", "gc", "--prune=now")
    assert "still version 3" in owd("run")
    assert summary(owd) == before
    owd("rollback", 1)
    owd("rollback", 3)
    assert "Version 4 is the champion" in owd("run", "--set", "evaluate.resamples=4")


def test_a_version_on_a_branch_keeps_its_number(owd, boxes):
    owd.tool("git", "switch", "--create", "trial")
    owd("run", "--set", "evaluate.resamples=4")
    owd.tool("git", "switch", "main")
    owd.tool("git", "branch", "--delete", "--force", "trial")
    assert boxes(owd)
    assert "still version 3" in owd("run")
    assert "Version 5 is the champion: no worse than version 4" in owd("run", "--set", "evaluate.resamples=5")
    owd("rollback", 4)
    assert [row[:3] for row in summary(owd)][3:] == [(4, 4, ["champion"]), (5, 5, [])]


@pytest.mark.parametrize(("loss", "command"), [("deleted", "history"), ("truncated", "run"), ("experiment", "run")])
def test_a_lost_registry_is_rebuilt_with_its_champion(owd, loss, command):
    owd("promote", 1)
    before, database = summary(owd), owd.root / ".owd/mlflow.db"
    if loss == "experiment":
        owd.mlflow().delete_experiment("1")
    elif loss == "truncated":
        damage(database, loss)
    else:
        database.unlink()
    owd(command)
    client = owd.mlflow()
    run = client.get_run(client.get_model_version_by_alias("tiny", "champion").run_id)
    assert (run.info.lifecycle_stage, run.data.params["train.steps"]) == ("active", "10")
    assert {"model", "report.html"} <= {each.path for each in client.list_artifacts(run.info.run_id)}
    assert summary(owd) == before
    assert "Version 4 is the champion" in owd("run", "--set", "evaluate.resamples=4")


def test_a_workspace_moves_whole(owd, photos, tmp_path):
    (inside := owd.root / "photos").mkdir()
    shutil.copy(photos / "captions_51.jpg", inside)
    owd("add", "images", inside)
    data = (owd.root / "data/images.dvc").read_bytes()
    moved = ForkedOwd(owd.root.rename(tmp_path / "elsewhere"), **owd.environment)
    moved("add", "images", moved.root / "photos")
    assert (moved.root / "data/images.dvc").read_bytes() == data
    moved("remove", "images", moved.root / "photos")

    moved("run", "--set", "evaluate.resamples=4")
    assert not owd.root.exists()
    sources = [each.source for each in moved.mlflow().search_model_versions()]
    assert len(sources) == 4 and all(source.startswith(moved.root.as_uri()) for source in sources)
    assert len(list(moved.root.glob(".owd/artifacts/*/artifacts/model/MLmodel"))) == 4


def test_a_run_that_stops_early_commits_no_setting(owd):
    commit = owd.tool("git", "rev-parse", "HEAD")
    assert "Nothing changed" not in owd("run", "--set", "train.steps=999", "--until", "mine")
    assert owd.tool("git", "rev-parse", "HEAD") == commit
    assert owd.tool("git", "status", "--porcelain") == " M params.yaml\n"
