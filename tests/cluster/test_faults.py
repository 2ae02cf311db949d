"""Each fault ends in bounded time, with its cause, and leaves nothing on the cluster."""

import json
import re
import shutil
import signal

import pytest

from owd_core.data.tables import read_dataset
from owd_core.errors import EXIT_REFUSED
from owd_core.stages.outputs import progress_file
from owd_flows.executors.kubernetes import load_cluster, remove_jobs

pytestmark = pytest.mark.cluster
INGEST = ("owd-stage", "ingest", "val")
NO_SUCH_NODE = {"node_selector": {"owd/test": "none"}}


@pytest.fixture(autouse=True)
def workspace(driver, sample):
    return shutil.copytree(sample, driver.workspace, symlinks=True)


def names(kubectl, kinds):
    return [each["metadata"]["name"] for each in kubectl.get(kinds)]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"defaults": {"cpu": "100m", "memory": "20Mi"}}, "out of memory at its limit of 20Mi"),
        ({"stages": {"ingest": {"gpus": 999}}, "start_timeout": 2}, "Insufficient nvidia.com/gpu"),
        ({"image": "localhost/absent:test", "start_timeout": 8}, "localhost/absent:test cannot be pulled"),
        ({"image": "localhost/No Such Name"}, "cannot be pulled. InvalidImageName"),
        ({"secrets": ["absent"], "start_timeout": 8}, 'secret "absent" not found'),
        ({"service_account": "absent", "start_timeout": 2}, 'serviceaccount "absent" not found'),
        ({"stages": {"ingest": {"gpus": 1}}, "env": {"CUDA_VISIBLE_DEVICES": "99"}}, "needs an NVIDIA driver for CUDA"),
        ({"namespace": "default"}, "role owd-driver in the namespace default"),
    ],
    ids=["memory", "unschedulable", "image", "image name", "secret", "account", "no CUDA", "rights"],
)
def test_a_pod_that_cannot_run_fails_with_the_cause(driver, kubectl, workspace, changes, cause):
    driver.configure(**changes)
    driver.start(*INGEST)
    assert cause in driver.finish(EXIT_REFUSED, seconds=90)
    assert cause.replace('"', r"\"") in progress_file(workspace, "ingest", "val").read_text(encoding="utf-8")
    assert not kubectl.get("jobs,pods")


def test_a_misspelt_parameter_is_refused_before_any_job(driver, workspace):
    with (workspace / "params.yaml").open("a", encoding="utf-8") as params:
        params.write("sede: 1\n")
    printed = driver.run(*INGEST, code=EXIT_REFUSED)
    assert "sede: unknown key" in printed
    assert "Submitted" not in printed


def logging_pods(printed):
    return set(re.findall(r"^\[(owd-[\w-]+)\] ", printed, re.MULTILINE))


def test_a_crash_is_retried_and_then_reported(driver, kubectl):
    driver.configure(env={"PYTHONHOME": "/absent"}, retries=1)
    printed = driver.run(*INGEST, code=1)
    assert len(logging_pods(printed)) == 2
    assert "No module named 'encodings'" in printed.partition("failed 2 times")[2]
    assert not kubectl.get("jobs,pods")


def test_inputs_that_change_under_a_waiting_job_are_refused_and_not_retried(driver, kubectl, workspace):
    driver.configure(secrets=["late"])
    driver.start(*INGEST)
    driver.wait_until(lambda: kubectl.get("pods"))
    shutil.rmtree(workspace / "data" / "val")
    kubectl("create", "secret", "generic", "late")
    printed = driver.finish(EXIT_REFUSED)
    [event] = progress_file(workspace, "ingest", "val").read_text(encoding="utf-8").splitlines()
    assert "The inputs of ingest-val changed" in event
    assert len(logging_pods(printed)) == 1
    assert not (workspace / "out" / "ingest" / "val").exists()


def test_ctrl_c_removes_the_job(driver, kubectl):
    driver.configure(defaults=NO_SUCH_NODE)
    process = driver.start(*INGEST)
    driver.wait_until(lambda: kubectl.get("pods"))
    process.send_signal(signal.SIGINT)
    assert process.wait(60) != 0
    assert not kubectl.get("jobs,pods")


def test_a_job_for_other_inputs_is_replaced_rather_than_attached_to(driver, kubectl, workspace):
    driver.configure(defaults=NO_SUCH_NODE)
    driver.start(*INGEST)
    [first] = driver.wait_until(lambda: names(kubectl, "jobs"))
    driver.stop()

    shutil.rmtree(workspace / "data" / "val")
    shutil.copytree(workspace / "data" / "train", workspace / "data" / "val")
    driver.start(*INGEST)
    driver.wait_until(lambda: set(names(kubectl, "jobs")) - {first})
    assert first not in names(kubectl, "jobs")
    driver.stop()

    remove_jobs(load_cluster(driver.cluster_file), workspace.parent / "another")
    assert kubectl.get("jobs")
    remove_jobs(load_cluster(driver.cluster_file), workspace)
    assert not kubectl.get("jobs,pods")


@pytest.mark.parametrize("expired", [False, True])
def test_a_job_that_finished_without_its_driver_is_not_run_again(driver, kubectl, workspace, expired):
    driver.start(*INGEST)
    driver.wait_until(lambda: kubectl.get("jobs"))
    driver.stop()
    kubectl("wait", "jobs", "--all", "--for=condition=Complete", "--timeout=120s")
    if expired:
        kubectl("delete", "jobs", "--all")
    assert not (workspace / "out" / "ingest" / "val").exists()

    assert "Submitted" not in driver.run(*INGEST)
    assert read_dataset(workspace / "out" / "ingest" / "val").samples


def test_a_job_that_someone_deletes_is_not_submitted_again(driver, kubectl):
    driver.configure(defaults=NO_SUCH_NODE)
    driver.start(*INGEST)
    driver.wait_until(lambda: kubectl.get("jobs"))
    kubectl("delete", "jobs", "--all")
    assert "was deleted while it ran" in driver.finish(EXIT_REFUSED)


def test_a_pod_on_a_dead_node_does_not_count_as_progress(driver, kubectl):
    """The cluster has one node, so the pod is given the status in which the node controller leaves such a pod."""
    driver.configure(defaults=NO_SUCH_NODE, start_timeout=6)
    driver.start(*INGEST)
    [pod] = driver.wait_until(lambda: names(kubectl, "pods"))
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    kubectl("patch", "pod", pod, "--subresource=status", "--patch", json.dumps({"status": status}))
    assert f"The pod {pod} has given no sign of life for 6 s" in driver.finish(EXIT_REFUSED, seconds=90)
    assert not kubectl.get("jobs,pods")
