"""One sample workspace, trained once with the real models, and one pair of servers for every test."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from owd_flows.cli.servers import stop
from owd_flows.workspace.creation import create

QUICK = ["patches.cells=100", "proposals.pretrained=null", "evaluate.resamples=10"]
QUICK += [f"{stage}.steps=30" for stage in ("align", "propose", "train")]


class Owd:
    """The command in one workspace, as a user runs it: its own process, with no environment activated."""

    def __init__(self, root, **environment):
        self.root = root
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_TR", "PREFECT_API", "OWD_"))}
        self.environment = inherited | {"GIT_CONFIG_GLOBAL": os.devnull} | environment

    def command(self, *arguments):
        return [sys.executable, "-m", "owd_flows", "-C", str(self.root), *map(str, arguments)]

    def __call__(self, *arguments, code=0):
        done = subprocess.run(self.command(*arguments), env=self.environment, capture_output=True, encoding="utf-8")
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout if code == 0 else done.stderr

    @contextmanager
    def started(self, *arguments):
        # A shell that runs the tests in the background has them ignore Ctrl-C, which `owd` would inherit.
        inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
        process = subprocess.Popen(self.command(*arguments), env=self.environment, start_new_session=True)
        signal.signal(signal.SIGINT, inherited)
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(60)
            except subprocess.TimeoutExpired:
                stop(process.pid)
                raise

    def tool(self, name, *arguments):
        """git, or a program of this environment, in the workspace."""
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = self.environment | {"PATH": path}
        done = subprocess.run(
            [name, *map(str, arguments)], cwd=self.root, env=environment, capture_output=True, encoding="utf-8"
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def history(self):
        return json.loads(self("history", "--json"))

    def stages_run(self):
        return {log.stem for log in self.root.glob(".owd/logs/*.log")}


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _wait_until(condition, process, seconds=600):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(0.25)
    return result


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def net():
    return SimpleNamespace(free_port=_free_port, wait_until=_wait_until, answers=_answers)


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Real Prefect and MLflow servers, as `owd ui` starts them."""
    owd = Owd(create(tmp_path_factory.mktemp("servers")).root)
    mlflow, prefect = _free_port(), _free_port()
    with owd.started("ui", "--mlflow-port", mlflow, "--prefect-port", prefect) as process:
        _wait_until(lambda: _answers(mlflow) and _answers(prefect), process)
        yield SimpleNamespace(mlflow=f"http://127.0.0.1:{mlflow}", prefect=f"http://127.0.0.1:{prefect}/api")
    assert not _answers(mlflow) and not _answers(prefect)


@pytest.fixture(scope="session")
def trained(servers, tmp_path_factory):
    """The sample at version 1. Tests that change a workspace take `owd`, a copy of it."""
    folder = tmp_path_factory.mktemp("trained")
    owd = Owd(
        folder / "sample",
        PREFECT_API_URL=servers.prefect,
        PREFECT_HOME=str(folder / "prefect"),
        OWD_CACHE_DIR=str(folder / "cache"),
    )
    Owd(folder)("init", "sample", "--sample")
    owd.printed = owd("run", *(word for assignment in QUICK for word in ("--set", assignment)))
    return owd


@pytest.fixture
def owd(trained, tmp_path):
    root = shutil.copytree(trained.root, tmp_path / "copy", ignore=shutil.ignore_patterns("logs", "btime"))
    return Owd(root, **trained.environment)


@pytest.fixture
def empty(tmp_path):
    """A workspace with no data."""
    return create(tmp_path / "empty")


@pytest.fixture
def owd_in():
    return Owd
