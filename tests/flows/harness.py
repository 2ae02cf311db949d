"""The `owd` command and its servers, as real processes."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from mlflow import MlflowClient

from owd_flows.executors.supervisor import stop


class Owd:
    """The command in one workspace, as a user runs it: its own process, with no environment activated."""

    def __init__(self, root, **environment):
        self.root = root
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_TR", "PREFECT_API", "OWD_"))}
        self.environment = inherited | {"GIT_CONFIG_GLOBAL": os.devnull} | environment

    def command(self, *arguments):
        return [sys.executable, "-m", "owd_flows", "-C", str(self.root), *map(str, arguments)]

    def attempt(self, *arguments):
        done = subprocess.run(self.command(*arguments), env=self.environment, capture_output=True, encoding="utf-8")
        return done.returncode, done.stdout, done.stderr

    def __call__(self, *arguments, code=0):
        actual, out, err = self.attempt(*arguments)
        assert actual == code, out + err
        assert "Traceback" not in err, err
        return out if code == 0 else err

    @contextmanager
    def started(self, *arguments, **streams):
        # A shell that runs the tests in the background has them ignore Ctrl-C, which `owd` would inherit.
        inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
        process = subprocess.Popen(self.command(*arguments), env=self.environment, start_new_session=True, **streams)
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

    @contextmanager
    def serving(self, *options):
        """`owd ui`, once it is ready. Gives what it printed."""
        with self.started("ui", *options, stdout=subprocess.PIPE, text=True) as process:
            yield "".join(takewhile(lambda line: "Ctrl-C" not in line, process.stdout))

    def table(self, run_id, name):
        """A table of a run in the embedded MLflow, as rows."""
        content = json.loads((self.root / f".owd/artifacts/{run_id}/artifacts/tables/{name}.json").read_bytes())
        return content["data"]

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

    def mlflow(self):
        uri = self.environment.get("MLFLOW_TRACKING_URI") or f"sqlite:///{self.root}/.owd/mlflow.db"
        return MlflowClient(uri, uri)

    def stages_run(self):
        return {log.stem for log in self.root.glob(".owd/logs/*.log")}


def copy_workspace(root, destination):
    """Files that nothing changes in place are linked, as backbones are large."""

    def copy(file, target):
        fixed = {"backbones", "files"} & set(Path(file).relative_to(root).parts)
        return (os.link if fixed else shutil.copy2)(file, target)

    return shutil.copytree(root, destination, copy_function=copy, ignore=shutil.ignore_patterns("logs", "btime"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, process, seconds=600):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(0.25)
    return result


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def listening(port, *module, environment, cwd=None):
    """A Python module's server on the loopback address, from when it answers until the block ends."""
    command = [sys.executable, "-m", *map(str, module), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=environment, cwd=cwd) as server:
        try:
            wait_until(lambda: answers(port), server)
            yield server
        finally:
            stop(server.pid)
