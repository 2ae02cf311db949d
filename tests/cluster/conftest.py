"""A namespace of its own on the cluster that OWD_TEST_KUBECONFIG names, with the RBAC in infra/."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from huggingface_hub.constants import HF_HUB_CACHE

from owd_core.params import Params

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(sys.executable).parent
QUICK = {"proposals.pretrained": None, "align.steps": 40, "propose.steps": 60, "train.steps": 100}
QUICK |= {
    "embedder.model": "sentence-transformers/all-MiniLM-L6-v2",
    "caption.model": "microsoft/resnet-50",
}  # quick to load


class Kubectl:
    """The cluster's administrator."""

    def __init__(self, kubeconfig, namespace, cache):
        self.namespace = namespace
        self.command = ["kubectl", "--kubeconfig", kubeconfig, "--cache-dir", cache, "--namespace", namespace]

    def run(self, *arguments, given=None):
        text = given and json.dumps(given)
        return subprocess.run([*self.command, *arguments], input=text, capture_output=True, encoding="utf-8")

    def __call__(self, *arguments, given=None):
        result = self.run(*arguments, given=given)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def get(self, kinds):
        return json.loads(self("get", kinds, "--output=json"))["items"]

    @contextmanager
    def watching(self, kind):
        """A list that, once the block ends, holds each object that existed during it."""
        command = [*self.command, "get", kind, "--watch", "--output=jsonpath={@}{'\\n'}"]
        seen = []
        with tempfile.TemporaryFile() as lines, subprocess.Popen(command, stdout=lines) as watcher:
            try:
                yield seen
            finally:
                watcher.terminate()
                watcher.wait()
            lines.seek(0)
            seen += {each["metadata"]["uid"]: each for each in map(json.loads, lines)}.values()

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod}/eviction"
        self("create", "--raw", path, "--filename=-", given=eviction)


@pytest.fixture(scope="session")
def manifests(tmp_path_factory):
    """infra/, moved by an overlay into a namespace that nothing else uses."""
    if "OWD_TEST_KUBECONFIG" not in os.environ:
        pytest.skip("OWD_TEST_KUBECONFIG does not name a cluster")
    folder = tmp_path_factory.mktemp("overlay")
    shutil.copytree(ROOT / "infra", folder / "infra")
    overlay = {"namespace": f"owd-test-{uuid.uuid4().hex[:8]}", "resources": ["infra"]}
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(overlay), encoding="utf-8")
    command = ["kubectl", "--kubeconfig", os.environ["OWD_TEST_KUBECONFIG"], "kustomize", folder]
    return list(yaml.safe_load_all(subprocess.check_output(command)))


@pytest.fixture(scope="session")
def kubectl(manifests, tmp_path_factory):
    needed = [each for each in manifests if each["kind"] in ("Namespace", "ServiceAccount", "Role", "RoleBinding")]
    name = needed[0]["metadata"]["name"]
    kubectl = Kubectl(os.environ["OWD_TEST_KUBECONFIG"], name, tmp_path_factory.mktemp("kubectl"))
    kubectl("apply", "--filename=-", given={"apiVersion": "v1", "kind": "List", "items": needed})
    # The tests share files through hostPath, which the restricted standard forbids. It warns instead.
    policy = "pod-security.kubernetes.io"
    kubectl("label", "namespace", name, f"{policy}/enforce-", f"{policy}/warn=restricted")
    yield kubectl
    kubectl("delete", "namespace", name, "--wait=false")


@pytest.fixture(scope="session")
def driver_kubeconfig(kubectl, tmp_path_factory):
    """The same cluster, with only the rights of the service account owd-driver."""
    config = yaml.safe_load(kubectl("config", "view", "--minify", "--flatten"))
    config["users"][0]["user"] = {"token": kubectl("create", "token", "owd-driver", "--duration=2h").strip()}
    config["contexts"][0]["name"] = config["current-context"] = "driver"
    file = tmp_path_factory.mktemp("driver") / "kubeconfig"
    file.write_text(yaml.safe_dump(config), encoding="utf-8")
    return file


class Driver:
    """Runs owd's commands in one workspace, locally or on the cluster."""

    def __init__(self, folder):
        self.workspace, self.cluster_file = folder / "workspace", folder / "cluster.yaml"
        self.output = folder / "output.txt"
        self.processes = []

    def use_cluster(self, kubectl, kubeconfig, **changes):
        def volume(path, read_only=True):
            return {"mount": str(path), "source": {"hostPath": {"path": str(path)}}, "read_only": read_only}

        volumes = [volume(self.workspace, read_only=False), volume(HF_HUB_CACHE)]
        env = {"HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}  # the GPUs are pretend
        if "OWD_TEST_IMAGE" not in os.environ:  # a bare image borrows this machine's Python
            volumes += map(volume, sorted({"/usr", sys.base_prefix, sys.prefix, str(ROOT)}))
            env |= {"PATH": f"{PROGRAMS}:/usr/bin", "PYTHONPATH": f"{ROOT}:{ROOT / 'flows'}"}
        settings = {
            "kubeconfig": str(kubeconfig),
            "context": "driver",
            "namespace": kubectl.namespace,
            "image": os.environ.get("OWD_TEST_IMAGE", "localhost/busybox:test"),
            "volumes": volumes,
            "env": env | changes.pop("env", {}),
            "defaults": {"cpu": "100m", "memory": "3Gi"},
        }
        self.cluster_file.write_text(yaml.safe_dump(settings | changes), encoding="utf-8")

    def start(self, program, *arguments):
        # One thread, as in the pods: sums are only repeatable for a given number of threads.
        env = os.environ | {"OMP_NUM_THREADS": "1", "PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
        if self.cluster_file.exists():
            env["OWD_CLUSTER"] = str(self.cluster_file)
        with self.output.open("wb") as output:
            process = subprocess.Popen(
                [PROGRAMS / program, *arguments],
                cwd=self.workspace if self.workspace.exists() else self.workspace.parent,
                env=env,
                stdout=output,
                stderr=output,
                # A test run in the background ignores Ctrl-C, and would pass that on.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.processes.append(process)
        return process

    def finish(self, code=0, seconds=1800):
        """Wait for the last command, and return what it printed."""
        actual = self.processes[-1].wait(seconds)
        printed = self.output.read_text(encoding="utf-8")
        assert actual == code, printed
        return printed

    def run(self, program, *arguments, code=0):
        self.start(program, *arguments)
        return self.finish(code)

    def wait_until(self, condition, seconds=300):
        """While the last command runs."""
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            alive = self.processes[-1].poll() is None and time.monotonic() < deadline
            assert alive, self.output.read_text(encoding="utf-8")
            time.sleep(0.25)
        return result

    def stop(self):
        for process in self.processes:
            if process.poll() is None:
                process.kill()
                process.wait()


@pytest.fixture
def driver(kubectl, driver_kubeconfig, tmp_path):
    """With a cluster file but no workspace yet. `configure` rewrites that file."""
    driver = Driver(tmp_path)
    driver.configure = lambda **changes: driver.use_cluster(kubectl, driver_kubeconfig, **changes)
    driver.configure()
    yield driver
    driver.stop()
    kubectl("delete", "jobs", "--all", "--cascade=foreground")


@pytest.fixture(scope="session")
def sample(manifests, set_params, tmp_path_factory):
    """The sample workspace, with short training, before any run."""
    driver = Driver(tmp_path_factory.mktemp("sample"))
    driver.run("owd", "init", driver.workspace, "--sample")
    set_params(driver.workspace, QUICK)
    return driver.workspace


@pytest.fixture(scope="session")
def local(sample, tmp_path_factory):
    """The sample after a run on this machine."""
    driver = Driver(tmp_path_factory.mktemp("local"))
    shutil.copytree(sample, driver.workspace, symlinks=True)
    driver.run("owd", "run")
    return driver.workspace


@pytest.fixture(scope="session")
def set_params():
    def change(workspace, changes):
        params = Params.load(workspace / "params.yaml").changed(changes)
        (workspace / "params.yaml").write_text(yaml.safe_dump(params.model_dump(mode="json")), encoding="utf-8")

    return change
