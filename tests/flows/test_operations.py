"""Promotion, rollback, schedules and remotes, on real servers."""

import json
import random
import shutil

import httpx
import pytest
from mlflow import MlflowClient

from owd_core.errors import OwdError
from owd_flows.tracking.promotion import compare
from owd_flows.tracking.publishing import roll_back
from owd_flows.workspace import Workspace, versions
from tests.flows.harness import Owd, free_port, listening, wait_until


def scheduled_run(owd, servers):
    """Serve the flow until its schedule has fired. Gives the states that the runs ended in."""

    def fired():
        states = {"flow_runs": {"state": {"type": {"not_any_": ["SCHEDULED", "CANCELLED"]}}}}
        runs = httpx.post(
            f"{servers.prefect}/flow_runs/filter", json=states, auth=servers.login, trust_env=False
        ).json()
        return [run for run in runs if run["auto_scheduled"] and run["parameters"]["workspace"] == str(owd.root)]

    owd.environment["PREFECT_RUNNER_POLL_FREQUENCY"] = "1"
    with owd.started("deploy", "--cron", "* * * * * */5") as process:
        deployment = wait_until(fired, process)[0]["deployment_id"]
        pause = f"{servers.prefect}/deployments/{deployment}/pause_deployment"
        httpx.post(pause, auth=servers.login, trust_env=False).raise_for_status()
        wait_until(lambda: not {run["state_type"] for run in fired()} & {"PENDING", "RUNNING"}, process)
    return {run["state_type"] for run in fired()}


def test_a_schedule_picks_up_new_files_and_a_real_mlflow_server_records_the_run(owd, servers, tmp_path, monkeypatch):
    for name, value in zip(("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"), servers.login, strict=True):
        owd.environment[name] = value
        monkeypatch.setenv(name, value)
    owd.environment["MLFLOW_TRACKING_URI"] = servers.mlflow
    owd("run")
    val = json.loads((owd.root / "sample/val.json").read_bytes())
    file = tmp_path / "more.json"
    file.write_text(json.dumps(val), encoding="utf-8")
    original = next(each for each in Workspace(owd.root).manifest()["sources"] if each["role"] == "val")
    owd("remove", "val", original["path"])
    owd("add", "val", file, "--images", owd.root / "sample/images")
    val["images"] = val["images"][:12]
    val["annotations"] = [box for box in val["annotations"] if box["image_id"] <= val["images"][-1]["id"]]
    file.write_text(json.dumps(val), encoding="utf-8")

    assert scheduled_run(owd, servers) == {"COMPLETED"}

    first, second = owd.history()
    assert second["metrics"]["boxes"] == len(val["annotations"])
    client = MlflowClient(servers.mlflow, servers.mlflow)
    assert second["model_version"] == 2
    assert client.get_run(second["mlflow_run"]).data.tags["mlflow.source.git.commit"] == second["commit"]
    assert client.get_model_version_by_alias("sample", "champion").run_id == second["mlflow_run"]
    # The two versions hold the same model, so they tie once the holder is scored on the new `val`.
    score = f"{100 * second['metrics']['AP']:.1f}"
    assert f"AP {score} against {score}" in second["promotion"]
    assert first["metrics"]["AP"] != second["metrics"]["AP"]


def test_bad_labels_are_refused_promotion_and_rolled_back(owd, servers, tmp_path):
    def detections(name):
        owd("detect", *sorted(owd.root.glob("sample/images/val_0[0-3].jpg")), "--out", tmp_path / name)
        return (tmp_path / name).read_bytes()

    before, data = detections("before.json"), (owd.root / "data/train.dvc").read_bytes()
    bad, rng = json.loads((owd.root / "sample/train.json").read_bytes()), random.Random(0)
    for box in bad["annotations"]:
        box["bbox"] = [rng.randrange(100), rng.randrange(100), 20, 20]
    (tmp_path / "bad.json").write_text(json.dumps(bad), encoding="utf-8")
    owd("add", "train", tmp_path / "bad.json", "--images", owd.root / "sample/images")
    assert "uncommitted changes" in owd("rollback", 1, code=1)

    printed = owd("run")
    assert "Version 2 was not promoted: worse than version 1" in printed and "owd promote 2" in printed
    shutil.rmtree(owd.root / ".owd/logs")
    owd("rollback", 1)

    assert (owd.root / "data/train.dvc").read_bytes() == data
    assert len(list(owd.root.glob("data/train/*"))) == 1
    assert json.loads(before)["annotations"] and detections("after.json") == before
    assert scheduled_run(owd, servers) == {"COMPLETED"}
    assert owd.stages_run() == set()
    listed = [(each["version"], each["aliases"], each["current"]) for each in owd.history()]
    assert listed == [(1, ["champion"], True), (2, [], False)]

    owd("export", "labels", tmp_path / "labels", "--model", 2)
    assert any((tmp_path / "labels").rglob("*.jpg"))

    owd("rollback", 2)
    assert "Nothing changed" in owd("run")
    assert [each["aliases"] for each in owd.history()] == [[], ["champion"]]
    subjects = owd.tool("git", "log", "-3", "--format=%s").splitlines()
    assert subjects == ["Roll back to version 2", "Roll back to version 1", "Version 2"]
    assert "Version 1 is the champion" in owd("promote", 1)


def test_a_rollback_keeps_edits_under_data(owd):
    workspace, stray = Workspace(owd.root), owd.root / "data/train/notes.txt"
    stray.write_text("mine", encoding="utf-8")
    with pytest.raises(OwdError, match="data/ differs"):
        roll_back(workspace, versions.numbered(workspace, 1))
    assert stray.exists()


def test_a_fresh_clone_pulls_from_s3_and_recomputes_nothing(owd, tmp_path):
    port = free_port()
    owd.environment |= {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_EC2_METADATA_DISABLED": "true"}
    with listening(port, "moto.server", environment=owd.environment):
        httpx.put(f"http://127.0.0.1:{port}/bucket", trust_env=False).raise_for_status()
        owd.tool("dvc", "remote", "add", "--default", "store", "s3://bucket/owd")
        owd.tool("dvc", "remote", "modify", "store", "endpointurl", f"http://127.0.0.1:{port}")
        owd("run")

        owd.tool("git", "clone", "--quiet", ".", tmp_path / "clone")
        clone = Owd(tmp_path / "clone", **owd.environment | {"OWD_CACHE_DIR": str(tmp_path / "cold")})
        clone("run")
    assert clone.stages_run() == set()
    assert clone.tool("git", "status", "--porcelain") == ""
    (version,) = clone.history()
    assert version["aliases"] == ["champion"]
    for file in (owd.root / "out/package").iterdir():
        assert (clone.root / "out/package" / file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize(
    ("new", "promoted"),
    [
        ({"AP": 0.49, "APr": 0.29}, True),
        ({"AP": 0.48, "APr": 0.9}, False),
        ({"AP": 0.9, "APr": 0.28}, False),
        ({"AP": 0.5, "APr": None}, True),
        ({"AP": None, "APr": None}, False),
    ],
)
def test_the_gate_allows_the_tolerance_overall_and_on_rare_classes(new, promoted):
    assert compare(new, {"AP": 0.5, "APr": 0.3}, "version 1", tolerance=0.01).promoted is promoted
