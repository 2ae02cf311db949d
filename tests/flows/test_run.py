"""The whole flow, with the real pretrained models."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import skimage.data
import yaml
from PIL import Image

from owd_flows.workspace import Workspace
from tests.flows.harness import Owd, wait_until


def runs_of(owd):
    client = owd.mlflow()
    return client.search_runs([client.get_experiment_by_name("sample").experiment_id])


def test_it_finds_the_objects_including_the_class_that_only_captions_name(trained):
    (version,) = trained.history()
    assert version["metrics"]["AP50_base"] > 0.7
    assert version["metrics"]["AP50_novel"] > 0.5
    assert version["aliases"] == ["champion"]
    assert version["commit"] == trained.tool("git", "rev-parse", "HEAD").strip()
    assert trained.tool("git", "status", "--porcelain") == ""
    assert "embed@training" in trained.printed and "pictures" in trained.printed


def test_mlflow_holds_one_run_that_traces_the_model_to_its_data(trained):
    client, (run,) = trained.mlflow(), runs_of(trained)
    record = json.loads((trained.root / "version.json").read_bytes())
    assert (run.info.run_id, run.info.status) == (record["mlflow_run"], "FINISHED")
    assert run.data.params["patches.cells"] == "100"
    assert run.data.metrics["AP50"] == record["metrics"]["AP50"]
    assert len([key for key in run.data.metrics if key.startswith("AP")]) <= 5
    assert dict(trained.table(run.info.run_id, "metrics"))["AP75"] == pytest.approx(record["metrics"]["AP75"])
    assert dict(trained.table(run.info.run_id, "seconds"))["embed@training"] > 0
    assert "**Promoted:** there was no champion" in run.data.tags["mlflow.note.content"]
    assert run.data.tags["mlflow.source.git.commit"] == trained.tool("git", "rev-parse", "HEAD").strip()
    assert run.data.tags["weights.patches.model"].startswith("facebook/dinov2-small@")
    datasets = {each.dataset.name: f"{each.dataset.digest}.dir" for each in run.inputs.dataset_inputs}
    assert datasets == {role: record["data"][role] for role in ("train", "val", "captions")}
    for name, points in json.loads((trained.root / "out/train/curves.json").read_bytes()).items():
        assert len(client.get_metric_history(run.info.run_id, name)) == len(points)
    artifacts = {each.path for each in client.list_artifacts(run.info.run_id)}
    assert {"report.html", "pictures", "tables", "evidence.json", "model"} <= artifacts
    assert client.get_model_version_by_alias("sample", "champion").run_id == run.info.run_id


def test_a_second_run_recomputes_nothing_and_makes_no_version(owd):
    commit = owd.tool("git", "rev-parse", "HEAD")
    owd("run")
    assert "Nothing changed" in owd("run")
    assert owd.stages_run() == set()
    assert owd.tool("git", "rev-parse", "HEAD") == commit
    assert len(runs_of(owd)) == len(owd.mlflow().search_model_versions()) == 1


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], {"torch", "prefect", "mlflow", "dvc"}),
        (["history"], {"torch", "prefect"}),
        (["run"], {"torch", "prefect", "mlflow"}),
    ],
)
def test_light_commands_import_nothing_heavy(trained, arguments, absent):
    command = [sys.executable, "-X", "importtime", *trained.command(*arguments)[1:]]
    done = subprocess.run(command, env=trained.environment, capture_output=True, encoding="utf-8", check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & absent


def test_plain_dvc_works_in_a_workspace(owd):
    assert "up to date" in owd.tool("dvc", "repro")
    for key, value in ("user.name", "A"), ("user.email", "a@example.org"):
        owd.tool("git", "config", key, value)
    owd.tool("dvc", "exp", "run", "--set-param", "evaluate.novel=[]")
    difference = json.loads(owd.tool("dvc", "metrics", "diff", "--json"))["out/evaluate/metrics.json"]
    assert difference["boxes_novel"]["old"] > 0 == difference["boxes_novel"]["new"]


def with_widgets(scenes, folder):
    """A COCO file of the scenes, each with a chequered tile pasted in, which no training photo shows."""
    rng, tile = random.Random(folder.name), Image.fromarray(skimage.data.checkerboard()).resize((88, 88))
    folder.mkdir()
    images, boxes = [], []
    for number, file in enumerate(scenes, 1):
        scene = Image.open(file)
        corner = rng.randrange(scene.width - tile.width), rng.randrange(scene.height - tile.height)
        scene.paste(tile, corner)
        scene.save(folder / file.name)
        images.append({"id": number, "file_name": file.name})
        boxes.append({"id": number, "image_id": number, "category_id": 1, "bbox": [*corner, *tile.size]})
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "widget"}]}
    (folder / "boxes.json").write_text(json.dumps(content), encoding="utf-8")
    return folder / "boxes.json"


def test_examples_teach_a_new_class_without_training(owd, tmp_path):
    scenes = owd.root / "sample/images"
    owd("add", "examples", with_widgets(sorted(scenes.glob("captions_*"))[:6], tmp_path / "examples"))
    assert "Version 2 is the champion" in owd("run")
    assert "package" in owd.stages_run()
    assert not owd.stages_run() & {"align", "propose", "mine", "index", "train", "embed@training"}

    truth, found = with_widgets(sorted(scenes.glob("val_*"))[:8], tmp_path / "new"), tmp_path / "found.json"
    owd("detect", truth.parent, "--threshold", 0, "--out", found)
    assert json.loads(owd("evaluate", truth, found, "--json"))["AP50"] > 0.5


def test_a_failure_keeps_the_last_version_and_its_retry_gives_one_run_and_one_model_version(owd):
    graph = yaml.safe_load((owd.root / "dvc.yaml").read_bytes())
    graph["stages"]["outage"] = {"cmd": "echo >> .owd/tries && test -e .owd/over", "deps": ["out/evaluate"]}
    (owd.root / "dvc.yaml").write_text(yaml.safe_dump(graph, sort_keys=False), encoding="utf-8")
    commit = owd.tool("git", "rev-parse", "HEAD")

    assert "The stage outage failed" in owd("run", "--set", "evaluate.resamples=5", code=1)
    assert (owd.root / ".owd/tries").read_bytes() == b"\n\n"
    assert owd.tool("git", "rev-parse", "HEAD") == commit
    assert [run.info.status for run in runs_of(owd)] == ["FAILED", "FINISHED"]

    (owd.root / ".owd/over").touch()
    assert "Version 2 is the champion" in owd("run")
    assert [run.info.status for run in runs_of(owd)] == ["FINISHED", "FINISHED"]
    assert len(owd.mlflow().search_model_versions()) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--set", "evaluate.novel=catt"], "'cat'"), (["--until", "trian"], "names no stage")]
)
def test_a_mistyped_run_is_refused_before_any_work_and_changes_nothing(owd, arguments, cause):
    assert cause in owd("run", "--set", "seed=1", *arguments, code=1)
    assert owd.tool("git", "status", "--porcelain") == ""


def test_bad_input_is_explained_and_not_retried(owd, tmp_path):
    shutil.copytree(owd.root / "sample/images", tmp_path / "photos", ignore=shutil.ignore_patterns("[tc]*"))
    for number in range(20):
        (tmp_path / f"photos/broken_{number}.jpg").touch()
    assert "broken_0.jpg" in owd("add", "images", tmp_path / "photos")
    message = Owd(owd.root, **owd.environment)("run", code=1)  # unforked, so that owd itself quiets Prefect
    assert "ingest.max_bad_share" in message and len(message.splitlines()) < 12
    assert (owd.root / ".owd/logs/ingest@images.log").read_text(encoding="utf-8").count("max_bad_share") == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_a_stopped_run_ends_its_stage_and_frees_the_workspace(owd, stop):
    if stop == signal.SIGINT:  # at a terminal, with the embedded Prefect server, where all processes get it
        del owd.environment["PREFECT_API_URL"]
    with owd.started("run", "--set", "align.steps=1000000", "--until", "align") as driver:
        wait_until(lambda: "align" in owd.stages_run(), driver)
        stages = psutil.Process(driver.pid).children(recursive=True)
        assert stages
        assert "Another owd command is working" in owd("run", "--set", "seed=7", code=1)
        (os.killpg if stop == signal.SIGINT else os.kill)(driver.pid, stop)
        assert driver.wait(60) != 0
    survivors = psutil.wait_procs(stages, timeout=30)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in survivors)
    assert Workspace(owd.root).read("params.yaml")["seed"] == 0
    with Workspace(owd.root).locked():
        assert "Version 1" in owd.tool("git", "log", "-1")


def test_an_ablation_is_a_comparable_run_that_leaves_the_workspace_alone(owd):
    before = {file: file.read_bytes() for file in (owd.root / "out/package").iterdir()}
    assert "no-memory" in owd("ablate", "no-memory")
    ablated, baseline, version = runs_of(owd)
    assert (ablated.data.tags["owd.ablation"], ablated.data.tags["owd.ablation_of"]) == ("no-memory", "1")
    assert dict(ablated.data.params.items() - version.data.params.items()) == {"memory.enabled": "false"}
    assert baseline.data.metrics["AP"] == version.data.metrics["AP"] != ablated.data.metrics["AP"]
    assert "embed@training" not in dict(owd.table(ablated.info.run_id, "seconds"))
    assert owd.tool("git", "status", "--porcelain") == ""
    assert all(file.read_bytes() == content for file, content in before.items())
    assert len(owd.mlflow().search_model_versions()) == 1
