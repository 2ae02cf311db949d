"""`owd ui`: the MLflow and Prefect interfaces on a workspace's own records."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from owd_core.errors import OwdError
from owd_flows.cli.interfaces import Interface, mlflow_interface, prefect_interface
from owd_flows.console import say
from owd_flows.executors import supervisor
from owd_flows.tracking.reconciliation import reconcile
from owd_flows.workspace import Workspace
from owd_flows.workspace.credentials import HOST, USER, announced, password

PYTHON = (sys.executable, "-m")


def serve_interfaces(workspace: Workspace, mlflow_port: int, prefect_port: int) -> None:
    """Run both web interfaces on the loopback address until interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # either signal must stop the servers too
    with ExitStack() as stack:
        interfaces = []
        if workspace.tracking_uri.startswith(("http:", "https:")):
            say(f"MLflow is at the server in MLFLOW_TRACKING_URI: {workspace.tracking_uri}")
        else:
            if workspace.embedded_database:
                reconcile(workspace)
            scratch = stack.enter_context(TemporaryDirectory(dir=workspace.private("")))
            interfaces.append(mlflow_interface(workspace, mlflow_port, Path(scratch)))
        if url := os.environ.get("PREFECT_API_URL"):
            say(f"Prefect is at the server in PREFECT_API_URL: {url.removesuffix('/api')}")
        else:
            interfaces.append(prefect_interface(workspace, prefect_port))
        for each in interfaces:
            if _listening(each.port):
                raise OwdError(f"Port {each.port} is in use. Choose another with --{each.name.lower()}-port.")

        running = [(each, _start(workspace, each, stack)) for each in interfaces]
        starting = list(interfaces)
        while running:
            for each, process in running:
                if process.poll() is not None:
                    raise OwdError(f"{each.name} stopped. Its output is in {workspace.private(f'{each.name}.log')}")
                if each in starting and _listening(each.port):
                    starting.remove(each)
                    say(f"{each.name}: http://{HOST}:{each.port}{each.page}")
                    if not starting:
                        say(f"Sign in with {USER}:{password(workspace)} (user:password).\nPress Ctrl-C to stop.")
            time.sleep(0.5)


def _start(workspace: Workspace, interface: Interface, stack: ExitStack) -> subprocess.Popen[bytes]:
    stack.enter_context(announced(workspace, interface.name, interface.port))
    process = subprocess.Popen(
        [*PYTHON, supervisor.__name__, *PYTHON, *interface.command, "--host", HOST, "--port", str(interface.port)],
        stdin=subprocess.PIPE,
        cwd=workspace.private(""),
        env=os.environ | interface.environment,
        stdout=stack.enter_context(workspace.private(f"{interface.name}.log").open("wb")),
        stderr=subprocess.STDOUT,
    )
    stack.callback(supervisor.stop, process.pid)
    return process


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
