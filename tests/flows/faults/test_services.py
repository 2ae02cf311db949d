"""Servers that go away during a run, needs that are checked before it, and the served model."""

import base64
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

import httpx
import psutil
import pytest
import yaml
from packaging.utils import canonicalize_name
from PIL import Image

from owd_flows.tracking.model import NOT_FOR_SERVING
from tests.flows.harness import free_port, listening, wait_until

pytestmark = pytest.mark.faults

# A stage that reports a point when it is told to, and ends when it is told to.
HELD = """touch .owd/began; until test -e .owd/report; do sleep 0.2; done
echo '{"event": "metric", "name": "held/loss", "value": 0.5, "step": 1}' >> .owd/progress/held.jsonl
until test -e .owd/end; do sleep 0.2; done"""


def add_held_stage(owd):
    graph = yaml.safe_load((owd.root / "dvc.yaml").read_bytes())
    graph["stages"]["held"] = {"cmd": "sh .owd/held.sh", "deps": ["out/evaluate"]}
    (owd.root / ".owd/held.sh").write_text(HELD, encoding="utf-8")
    (owd.root / ".owd/progress").mkdir(exist_ok=True)
    (owd.root / "dvc.yaml").write_text(yaml.safe_dump(graph, sort_keys=False), encoding="utf-8")


def test_a_scheduled_run_outlasts_both_servers_and_its_logs_catch_up(owd, tmp_path):
    mlflow, prefect = free_port(), free_port()
    api = f"http://127.0.0.1:{prefect}/api"
    owd.environment |= {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{mlflow}", "PREFECT_API_URL": api}
    owd.environment |= {"PREFECT_HOME": str(tmp_path / "prefect"), "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    # With no retries of MLflow's own, the shortest outage is one that its client gives up on.
    owd.environment |= {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}

    def start(stack):
        store = ["--backend-store-uri", f"sqlite:///{tmp_path}/server.db", "--workers", 1]
        stack.enter_context(listening(prefect, "prefect", "server", "start", "--no-ui", environment=owd.environment))
        stack.enter_context(listening(mlflow, "mlflow", "server", *store, environment=owd.environment, cwd=tmp_path))

    def post(path, **body):
        while (answer := httpx.post(f"{api}/{path}", json=body, trust_env=False, timeout=60)).status_code == 503:
            pass  # its SQLite database is busy
        return answer.raise_for_status().json()

    def state(run):
        return post("flow_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})[0]["state"]

    add_held_stage(owd)
    with ExitStack() as servers:
        start(servers)
        with owd.started("deploy", "--cron", "0 0 29 2 *") as process:
            (deployment,) = wait_until(lambda: post("deployments/filter"), process)
            first = post(f"deployments/{deployment['id']}/create_flow_run")
            wait_until((owd.root / ".owd/began").exists, process)
            assert not state(first)["state_details"]["deployment_concurrency_lease_id"], "a restart would void it"
            second = post(f"deployments/{deployment['id']}/create_flow_run")
            wait_until(lambda: state(second)["type"] == "CANCELLED", process, 120)

            servers.close()
            (owd.root / ".owd/report").touch()
            (owd.root / ".owd/end").touch()
            wait_until(lambda: "held:" in (owd.root / "dvc.lock").read_text(encoding="utf-8"), process)
            start(servers)
            wait_until(lambda: state(first)["type"] != "RUNNING", process)
            assert state(first)["type"] == "COMPLETED"
        last = owd.history()[-1]
        assert (last["version"], last["model_version"], last["aliases"]) == (4, 4, ["champion"])
        assert owd.mlflow().get_run(last["mlflow_run"]).data.metrics["held/loss"] == 0.5


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("memory.uri=http://root:secret@127.0.0.1:PORT", "OWD_MILVUS_TOKEN=USER:PASSWORD"),
        ("memory.uri=http://127.0.0.1:PORT", "Milvus at memory.uri"),
        (f"patches.model=/absent/weights@{'0' * 40}", "/absent/weights is not a local folder"),
    ],
    ids=["password", "milvus", "weights"],
)
def test_what_a_late_stage_needs_is_checked_first(owd, assignment, cause):
    message = owd("run", "--set", "seed=1", "--set", assignment.replace("PORT", str(free_port())), code=1)
    assert cause in message and "secret" not in message
    assert owd.stages_run() == set() and owd.tool("git", "status", "--porcelain") == ""


def test_official_lvis_scoring_is_refused_at_once_without_its_package(owd):
    without = "import sys; sys.modules['lvis'] = None; from owd_flows.cli import main; main()"
    command = [sys.executable, "-c", without, "run", "--set=evaluate.official=true", "--set=evaluate.protocol=lvis"]
    done = subprocess.run(command, cwd=owd.root, env=owd.environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 1 and "pip install --no-deps lvis" in done.stderr
    assert owd.stages_run() == set()


def test_versions_share_their_backbones_on_disk(three_versions):
    files = list(three_versions.root.glob(".owd/artifacts/*/**/backbones/patches/*.safetensors"))
    assert len(files) == 3 and len({file.stat().st_ino for file in files}) == 1


@pytest.fixture(scope="module")
def served(three_versions, tmp_path_factory):
    """The champion, served with no hub, and with none of the packages that its requirements leave out."""
    folder, port = tmp_path_factory.mktemp("served"), free_port()
    model = Path(three_versions.mlflow().get_model_version_by_alias("tiny", "champion").source.removeprefix("file://"))
    requirements = (model / "requirements.txt").read_text(encoding="utf-8")
    assert "torch==" in requirements and not any(name in requirements for name in ("milvus", "hotcoco", "scikit-image"))
    absent = [
        module
        for module, packages in metadata.packages_distributions().items()
        if set(map(canonicalize_name, packages)) <= NOT_FOR_SERVING
    ]
    hide = f"import sys\nsys.modules.update(dict.fromkeys({absent}))\n"
    (folder / "sitecustomize.py").write_text(hide, encoding="utf-8")
    environment = three_versions.environment | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder / "no hub")}
    environment |= {"PYTHONPATH": str(folder), "PATH": f"{sys.prefix}/bin:{environment['PATH']}"}
    serve = ["mlflow", "models", "serve", "--model-uri", model, "--env-manager", "local", "--timeout", 600]

    def ask(*images, **params):
        rows = [{"image": base64.b64encode(image).decode()} for image in images]
        request = {"dataframe_records": rows, "params": {"threshold": 0.0, **params}}
        return httpx.post(f"http://127.0.0.1:{port}/invocations", json=request, timeout=600, trust_env=False)

    with listening(port, *serve, environment=environment, cwd=folder) as server:
        ask.processes = psutil.Process(server.pid).children(recursive=True)
        yield ask


def test_a_bad_image_is_named_and_the_other_rows_are_answered(served, photos):
    photo = (photos / "val_00.jpg").read_bytes()
    first, bad, last = served(photo, photo[:900], photo).json()["predictions"]
    assert first["boxes"] and first == last
    assert bad["boxes"] == [] and bad["error"].startswith("Row 1 cannot be read")
    assert served(b"no image").status_code == 400
    assert served(photo, open_ended=True).json()["predictions"][0]["labels"]


def test_huge_images_at_once_take_the_memory_of_one(served):
    def peak():
        lines = (Path(f"/proc/{each.pid}/status").read_text(encoding="utf-8").splitlines() for each in served.processes)
        return max(int(line.split()[1]) * 1024 for status in lines for line in status if line.startswith("VmHWM"))

    side, png = 13_000, io.BytesIO()
    Image.new("L", (side, side), 128).save(png, "PNG", compress_level=1)
    assert served(png.getvalue()).status_code == 200
    one = peak()
    with ThreadPoolExecutor(3) as pool:
        assert [answer.status_code for answer in pool.map(served, [png.getvalue()] * 3)] == [200] * 3
    print(f"Peak memory: {one / 1e9:.2f} GB for one, {peak() / 1e9:.2f} GB for three")
    assert peak() - one < 2 * side**2  # half of one decoded image
