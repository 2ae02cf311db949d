from pathlib import Path

import pytest
import yaml

from owd_core.errors import OwdError
from owd_flows.executors.kubernetes import load_cluster
from owd_flows.executors.kubernetes.api import KubernetesApi

ROOT = Path(__file__).parents[2]
SHIPPED = ROOT / "infra" / "cluster.yaml"


@pytest.fixture
def changed(tmp_path):
    def load(**changes):
        file = tmp_path / "cluster.yaml"
        file.write_text(yaml.safe_dump(yaml.safe_load(SHIPPED.read_bytes()) | changes), encoding="utf-8")
        return load_cluster(file)

    return load


def test_a_stage_replaces_only_the_defaults_that_it_names(changed):
    cluster = changed(defaults={"cpu": 3, "memory": "1Gi", "gpus": 1}, stages={"split": {"gpus": 0}})
    split = cluster.resources("split")
    assert (split.cpu, split.memory, split.gpus) == ("3", "1Gi", 0)
    assert cluster.resources("embed").gpus == 1


@pytest.mark.parametrize(("cpu", "processes", "threads"), [("500m", 1, 1), (2.5, 1, 2), ("8000m", 2, 4)])
def test_processes_share_the_requested_cores(changed, cpu, processes, threads):
    assert changed(stages={"train": {"cpu": cpu, "processes": processes}}).resources("train").threads == threads


def test_a_kubeconfig_is_found_beside_the_cluster_file(changed, tmp_path):
    assert changed(kubeconfig="lab.yaml", context="lab").kubeconfig == tmp_path / "lab.yaml"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"imgae": "owd"}, "imgae: unknown key"),
        ({"stages": {"embedd": {}}}, "stages.embedd: no such stage"),
        ({"stages": {"embed": {"gpu": 1}}}, "stages.embed.gpu: unknown key"),
        ({"defaults": {"memory": "8GB"}}, "defaults.memory: write a quantity such as 512Mi or 8Gi, not '8GB'"),
        ({"defaults": {"memory": 8}}, "defaults.memory: write a quantity"),
        ({"defaults": {"memory": "512m"}}, "defaults.memory: write a quantity"),
        ({"stages": {"train": {"shards": 2}}}, "train.shards: only caption, embed, mine, predict"),
        ({"stages": {"embed": {"processes": 2}}}, "embed.processes: only train"),
        ({"stages": {"train": {"gpus": 4}}}, "train.processes: .* set it to 4"),
        ({"kubeconfig": "~/.kube/config"}, "context: name one"),
        ({"version": 2}, "reads version 1, not 2"),
    ],
)
def test_a_mistake_is_refused_by_name(changed, changes, message):
    with pytest.raises(OwdError, match=message):
        changed(**changes)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(OwdError, match=r"absent\.yaml cannot be read"):
        load_cluster(tmp_path / "absent.yaml")


def test_a_workspace_that_pods_cannot_write_to_is_refused(changed):
    cluster = changed(volumes=[{"mount": "/a", "source": {}}, {"mount": "/b", "source": {}, "read_only": True}])
    cluster.check_shares(Path("/a/workspace"))
    for folder in ("/ab/workspace", "/b/workspace"):
        with pytest.raises(OwdError, match=f"Pods would not see {folder}"):
            cluster.check_shares(Path(folder))


def test_the_current_context_is_never_used(tmp_path, monkeypatch):
    kubeconfig = {
        "current-context": "production",
        "contexts": [{"name": "production", "context": {"cluster": "production"}}],
        "clusters": [{"name": "production", "cluster": {"server": "https://127.0.0.1:1"}}],
    }
    (tmp_path / "config").write_text(yaml.safe_dump(kubeconfig), encoding="utf-8")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(OwdError, match="names no `context`"):
        KubernetesApi(load_cluster(SHIPPED))
