"""The sample pipeline as Jobs, whole and interrupted, against the same pipeline run locally."""

import json
import re
import shutil
import signal

import pytest
import yaml

from owd_core.cache import digest
from owd_core.errors import EXIT_REFUSED
from owd_core.stages.outputs import SHARDED

pytestmark = pytest.mark.cluster
RUN = ("owd", "run", "--executor", "kubernetes")
ON_GPUS = {stage: {"gpus": 1, "shards": 2} for stage in SHARDED} | {"train": {"gpus": 1}}


@pytest.fixture
def finished(driver, local):
    """A copy of the local run, for one stage to be made again."""
    driver.configure(stages=ON_GPUS)
    return shutil.copytree(local, driver.workspace, symlinks=True)


@pytest.fixture
def untrained(finished):
    """So that `owd run` has only `train` to do."""
    for folder in ("out/train", ".dvc/cache/runs", ".owd/progress"):
        shutil.rmtree(finished / folder)
    lock = yaml.safe_load((finished / "dvc.lock").read_bytes())
    del lock["stages"]["train"]
    (finished / "dvc.lock").write_text(yaml.safe_dump(lock), encoding="utf-8")
    return finished


def entries(workspace, pattern="*"):
    """An entry that is computed again replaces its file, and so changes here."""
    files = workspace.glob(f".owd/cache/{pattern}/[!.]*")
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files}


def is_training(workspace):
    file = workspace / ".owd" / "progress" / "train.jsonl"
    return file.exists() and b'"metric"' in file.read_bytes()


def running(kubectl):
    return [pod["metadata"]["name"] for pod in kubectl.get("pods") if pod["status"]["phase"] == "Running"]


def metrics(workspace):
    return json.loads((workspace / "out" / "evaluate" / "metrics.json").read_bytes())


def test_the_pipeline_runs_as_jobs_and_matches_the_local_run(driver, kubectl, sample, local):
    workspace = shutil.copytree(sample, driver.workspace, symlinks=True)
    driver.configure(stages=ON_GPUS)
    with kubectl.watching("jobs") as seen:
        driver.run(*RUN)

    assert metrics(local)["AP50"] > 0.5
    assert metrics(workspace) == metrics(local)
    assert digest(workspace / "out" / "predict") == digest(local / "out" / "predict")
    assert not kubectl.get("jobs,pods")

    def shape(job):
        limits = job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]
        return (job["metadata"]["labels"]["owd/stage"], job["spec"]["completions"], limits.get("nvidia.com/gpu"))

    shapes = set(map(shape, seen))
    assert {stage for stage, _, _ in shapes} == {
        log.stem.replace("@", "-") for log in (local / ".owd" / "logs").glob("*.log")
    }
    assert {(stage, 2, "1") for stage in ("caption-val", "embed-training", "mine", "predict")} < shapes
    assert {("train", 1, "1"), ("embed-examples", 1, None), ("evaluate", 1, None)} < shapes


def test_a_pod_evicted_in_embed_resumes_from_finished_images(driver, kubectl, finished, local):
    for shelf in finished.glob(".owd/cache/*"):
        shutil.rmtree(shelf)
    shutil.rmtree(finished / "out" / "embed" / "training")
    driver.start("owd-stage", "embed", "training")
    driver.wait_until(lambda: len(entries(finished, "grids-*")) >= 4)
    evicted = running(kubectl)
    for pod in evicted:
        kubectl.evict(pod)
    done_before = entries(finished)
    driver.wait_until(lambda: any("-shards-" in pod for pod in set(running(kubectl)) - set(evicted)))
    driver.finish()

    assert done_before.items() < entries(finished).items()
    assert digest(finished / "out/embed/training") == digest(local / "out/embed/training")


def test_a_pod_evicted_in_train_resumes_from_its_checkpoint(driver, kubectl, untrained, local):
    driver.configure(stages=ON_GPUS, retries=0)  # an eviction must not count as a failure
    driver.start("owd-stage", "train")
    driver.wait_until(lambda: list(untrained.glob(".owd/cache/*/last")))
    [pod] = running(kubectl)
    kubectl.evict(pod)
    printed = driver.finish()

    assert re.search(r"^\[owd-train-\S+\] Resuming from step [1-9]", printed, re.MULTILINE)
    assert digest(untrained / "out" / "train") == digest(local / "out" / "train")


def test_a_killed_driver_attaches_to_its_job_again(driver, kubectl, untrained, local):
    with kubectl.watching("pods") as seen:
        first = driver.start(*RUN, "--until", "train")
        driver.wait_until(lambda: is_training(untrained))
        first.kill()
        first.wait()
        assert running(kubectl)
        driver.run(*RUN, "--until", "train")

    assert len(seen) == 1
    assert "Attached to the Job" in (untrained / ".owd" / "logs" / "train.log").read_text(encoding="utf-8")
    assert digest(untrained / "out" / "train") == digest(local / "out" / "train")
    assert not kubectl.get("jobs,pods")


def test_cancelling_leaves_no_job_or_pod(driver, kubectl, untrained):
    process = driver.start(*RUN, "--until", "train")
    driver.wait_until(lambda: is_training(untrained))
    process.send_signal(signal.SIGINT)

    assert process.wait(90) != 0
    assert not kubectl.get("jobs,pods")
    assert not list(untrained.glob(".owd/jobs/train/*")), "the pod ran to its end"


def test_train_runs_under_torchrun_and_is_not_retried_when_refused(driver, untrained, local, set_params):
    driver.configure(stages={"train": {"gpus": 2, "processes": 2}})
    assert "--set train.processes=2" in driver.run(*RUN, code=1)
    set_params(untrained, {"train.batch_size": 1, "train.processes": 2})
    printed = driver.run("owd-stage", "train", code=EXIT_REFUSED)
    assert "too few for 2 processes" in (untrained / ".owd/progress/train.jsonl").read_text(encoding="utf-8")
    assert len(set(re.findall(r"^\[owd-train-\S+\]", printed, re.MULTILINE))) == 1

    set_params(untrained, {"train.batch_size": 4, "train.steps": 4, "train.epochs": 0})
    driver.run("owd-stage", "train")
    assert {file.name for file in (untrained / "out/train").iterdir()} == {
        file.name for file in (local / "out/train").iterdir()
    }
