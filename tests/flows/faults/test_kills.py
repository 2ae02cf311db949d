"""Each command that changes a workspace, killed at each of its steps; and what the next command makes of it."""

import shutil
import signal

import psutil
import pytest

from owd_flows.workspace import Workspace, objects, storage
from tests.flows.harness import answers, free_port, wait_until

pytestmark = pytest.mark.faults


@pytest.fixture
def more(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "more", ignore=lambda _, names: sorted(names)[8:])


def copies(owd):
    """How many sources of `images` are listed. As many must be under `data/`, and recorded by DVC."""
    listed = owd("sources").count("\nimages ")
    assert len(list(owd.root.glob("data/images/*"))) == listed
    assert objects.matches(owd.root / "data/images", storage.data_hashes(Workspace(owd.root))["images"])
    assert not list(owd.root.glob(".owd/add-*"))
    return listed


def champion(history):
    (number,) = (each["version"] for each in history if "champion" in each["aliases"])
    return number


def test_a_source_is_wholly_added_or_not_at_all(killed_at_each_step, more):
    assert {copies(owd) for owd in killed_at_each_step("add", "images", more)} == {1, 2}


def test_a_source_is_wholly_removed_or_not_at_all(killed_at_each_step, photos):
    assert {copies(owd) for owd in killed_at_each_step("remove", "images", photos.parents[1] / "bare")} == {1, 0}


def test_a_full_disk_adds_nothing(owd, more):
    code, _, err = owd.attempt("add", "images", more, file_bytes=100_000)
    assert code == 1 and "Traceback" not in err, err
    assert copies(owd) == 1
    owd("add", "images", more)
    assert copies(owd) == 2


def test_a_promotion_moves_the_alias_with_its_reason_or_neither(killed_at_each_step):
    outcomes = set()
    for owd in killed_at_each_step("promote", 1):
        history = owd.history()
        outcomes.add((champion(history), history[0]["promotion"]))
    assert outcomes == {(3, "there was no champion"), (1, "promoted by hand")}


def test_a_rollback_completes_once_it_has_begun(killed_at_each_step):
    outcomes = []
    for owd in killed_at_each_step("rollback", 1):
        assert "Nothing changed" in owd("run")
        history = owd.history()
        (current,) = (each["version"] for each in history if each["current"])
        assert len(history) == 3 and champion(history) == current
        assert owd.tool("git", "status", "--porcelain") == ""
        outcomes.append(current)
    assert outcomes == sorted(outcomes, reverse=True) and outcomes.count(3) < outcomes.count(1)


def test_an_edit_after_a_killed_rollback_is_kept(killed_at_each_step):
    trials = killed_at_each_step("rollback", 1)
    owd = next(each for each in trials if (each.root / ".owd/journal-files.json").exists())
    with (owd.root / "params.yaml").open("a", encoding="utf-8") as params:
        params.write("# mine\n")
    assert champion(owd.history()) == 1
    assert "+# mine" in owd.tool("git", "diff", "params.yaml")


def test_a_version_is_one_commit_one_finished_run_and_the_model_version_of_its_number(owd, killed_at_each_step):
    owd("run", "--set", "evaluate.resamples=4", "--until", "evaluate")
    counts = set()
    for copy in killed_at_each_step("run"):
        copy("run", "--set", "evaluate.resamples=5")
        history, client = copy.history(), copy.mlflow()
        counts.add(len(history))
        assert [each["model_version"] for each in history] == list(range(1, len(history) + 1))
        assert champion(history) == len(history) and all(each["promotion"] for each in history)
        runs = {run.info.run_id: run.info.status for run in client.search_runs(["1"])}
        assert {runs.pop(each["mlflow_run"]) for each in history} == {"FINISHED"}
        assert set(runs.values()) <= {"KILLED"}
        for each in history:
            assert (copy.root / f".owd/artifacts/{each['mlflow_run']}/artifacts/model/MLmodel").exists()
        assert copy.tool("git", "status", "--porcelain") == ""
    assert counts == {4, 5}


@pytest.mark.parametrize(
    "command", [("run", "--set", "evaluate.resamples=4"), ("rollback", 1)], ids=["run", "rollback"]
)
def test_a_kill_within_git_leaves_no_lock(owd, command):
    (hook := owd.root / ".git/hooks/pre-commit").write_text("#!/bin/sh\nkill -KILL 0\n", encoding="utf-8")
    hook.chmod(0o755)
    assert owd.attempt(*command)[0] == -signal.SIGKILL
    assert (owd.root / ".git/index.lock").exists()
    hook.unlink()
    owd("run")
    assert champion(owd.history()) == (4 if command[0] == "run" else 1)
    assert not list(owd.root.glob(".git/*.lock"))


def test_a_commit_that_git_refuses_undoes_the_rollback(owd):
    (hook := owd.root / ".git/hooks/pre-commit").write_text("#!/bin/sh\necho frozen >&2; exit 1\n", encoding="utf-8")
    hook.chmod(0o755)
    assert "frozen" in owd("rollback", 1, code=1)
    assert "still version 3" in owd("run") and champion(owd.history()) == 3


def test_a_kill_while_dvc_writes_its_files_blocks_nothing(owd, killed_at_each_step):
    trials = killed_at_each_step("run", "--set", "evaluate.resamples=4")
    copy = next(each for each in trials if (each.root / ".owd/journal-command.json").exists())
    lock = (copy.root / "dvc.lock").read_bytes()
    (copy.root / "dvc.lock").write_bytes(lock[: lock.index(b"cmd:", len(lock) // 2) + 2])
    (copy.root / ".dvc/tmp/rwlock").write_bytes(b'{"wri')
    assert "Version 4 is the champion" in copy("run", "--set", "evaluate.resamples=4")
    assert copy.stages_run() == set()


def test_the_servers_end_with_a_killed_ui(owd):
    del owd.environment["PREFECT_API_URL"]
    ports = free_port(), free_port()
    with owd.started("ui", "--mlflow-port", ports[0], "--prefect-port", ports[1]) as process:
        wait_until(lambda: all(map(answers, ports)), process)
        servers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(servers, timeout=30)[1])
    assert not any(map(answers, ports))
