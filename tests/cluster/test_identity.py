import shutil
from pathlib import Path

import pytest

from owd_core.errors import EXIT_REFUSED
from owd_flows.executors.kubernetes import load_cluster, pod
from owd_flows.executors.kubernetes.manifests import plan
from owd_flows.executors.kubernetes.work import Work

ROOT = Path(__file__).parents[2]
CLUSTER = load_cluster(ROOT / "infra" / "cluster.yaml")


@pytest.fixture
def workspace(tmp_path):
    for name in ("dvc.yaml", "params.yaml"):
        shutil.copy(ROOT / name, tmp_path)
    for folder in ("out/split", "out/caption/training", "out/caption/val"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "table").write_bytes(b"one")
    return tmp_path


def names(workspace, cluster=CLUSTER):
    jobs = plan(cluster, Work(workspace, "embed", "training"), cluster.resources("embed")).jobs
    return {job["metadata"]["name"] for job in jobs}


@pytest.mark.parametrize(
    ("file", "content", "same"),
    [
        ("out/split/table", b"one", True),
        ("out/caption/val/table", b"two", True),
        ("out/split/table", b"two", False),
        ("out/caption/training/table", b"two", False),
        ("params.yaml", b"seed: 1", False),
    ],
)
def test_a_jobs_name_follows_the_content_of_its_inputs(workspace, file, content, same):
    before = names(workspace)
    (workspace / file).write_bytes(content)
    assert len(before & names(workspace)) == (2 if same else 0)


def test_a_jobs_name_follows_its_workspace_and_its_image(workspace, tmp_path_factory):
    twin = shutil.copytree(workspace, tmp_path_factory.mktemp("twin"), dirs_exist_ok=True)
    assert not names(workspace) & names(twin)
    assert not names(workspace) & names(workspace, CLUSTER.model_copy(update={"image": "owd:next"}))


def test_an_image_with_other_code_is_refused(workspace, monkeypatch, capsys):
    (workspace / ".owd" / "progress").mkdir(parents=True)
    monkeypatch.chdir(workspace)
    assert pod.main(["embed", "training", "--code=older", "--inputs=any"]) == EXIT_REFUSED
    assert "The image holds other code for embed" in capsys.readouterr().err
