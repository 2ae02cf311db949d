"""`owd ui`: the MLflow and Prefect interfaces on a workspace's own records."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

from owd_core.errors import OwdError
from owd_flows.console import say
from owd_flows.executors import supervisor
from owd_flows.executors.prefect_server import HOST, prefect_home
from owd_flows.tracking.reconciliation import reconcile
from owd_flows.workspace import Workspace

PYTHON = (sys.executable, "-m")


def serve_interfaces(workspace: Workspace, mlflow_port: int, prefect_port: int) -> None:
    """Run both web interfaces on the loopback address until interrupted."""
    servers = {}
    if workspace.tracking_uri.startswith(("http:", "https:")):
        say(f"MLflow is at the server in MLFLOW_TRACKING_URI: {workspace.tracking_uri}")
    else:
        if workspace.embedded_database:
            reconcile(workspace)
        store = ["--backend-store-uri", workspace.tracking_uri]
        artifacts = ["--default-artifact-root", workspace.private("artifacts").as_uri(), "--no-serve-artifacts"]
        servers["MLflow"] = (mlflow_port, ["mlflow", "server", *store, *artifacts, "--workers", "1"])
    if url := os.environ.get("PREFECT_API_URL"):
        say(f"Prefect is at the server in PREFECT_API_URL: {url.removesuffix('/api')}")
    else:
        # By default any web page that the user visits may call the API, and so start flows.
        origins = ",".join(f"http://{host}:{prefect_port}" for host in (HOST, "localhost"))
        os.environ.setdefault("PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS", origins)
        servers["Prefect"] = (prefect_port, ["prefect", "server", "start"])
    for name, (port, _) in servers.items():
        if _listening(port):
            raise OwdError(f"Port {port} is in use. Choose another with --{name.lower()}-port.")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # either signal must stop the servers too
    with ExitStack() as stack:
        running = {name: _start(workspace, name, *server, stack) for name, server in servers.items()}
        starting = set(running)
        while running:
            for name, process in running.items():
                if process.poll() is not None:
                    raise OwdError(f"{name} stopped. Its output is in {workspace.private(f'{name}.log')}")
                if name in starting and _listening(port := servers[name][0]):
                    starting.remove(name)
                    say(f"{name}: http://{HOST}:{port}" + ("" if starting else "\nPress Ctrl-C to stop."))
            time.sleep(0.5)


def _start(workspace: Workspace, name: str, port: int, command: list[str], stack: ExitStack) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [*PYTHON, supervisor.__name__, *PYTHON, *command, "--host", HOST, "--port", str(port)],
        stdin=subprocess.PIPE,
        cwd=workspace.private(""),
        env={**os.environ, **prefect_home(workspace), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        stdout=stack.enter_context(workspace.private(f"{name}.log").open("wb")),
        stderr=subprocess.STDOUT,
    )
    stack.callback(supervisor.stop, process.pid)
    return process


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
