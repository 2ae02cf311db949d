"""`owd-stage`, the command of every stage in `dvc.yaml`. The environment chooses where the stage runs."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from owd_core.errors import EXIT_REFUSED, OwdError
from owd_flows.executors.torchrun import run_stage_command


def main() -> int:
    if log := os.environ.pop("OWD_STAGE_LOG", None):
        descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.dup2(descriptor, sys.stdout.fileno())
        os.dup2(descriptor, sys.stderr.fileno())
    if driver := os.environ.pop("OWD_DRIVER_PID", None):
        threading.Thread(target=_die_with, args=[int(driver)], daemon=True).start()
    try:
        return _run(sys.argv[1:])
    except OwdError as error:
        print(error, file=sys.stderr)
        return EXIT_REFUSED


def _run(arguments: list[str]) -> int:
    before = _settings()
    if (file := os.environ.get("OWD_CLUSTER")) and len(arguments) in (1, 2) and arguments[0][0] != "-":
        from owd_flows.executors.kubernetes import load_cluster, run_stage

        stage, role = [*arguments, ""][:2]
        code = run_stage(load_cluster(Path(file)), Path.cwd(), stage, role)
    else:
        code = run_stage_command(arguments)
    # DVC would record this output under the new values, and never compute it for them.
    if _settings() != before:
        raise OwdError("params.yaml was edited while the stage ran, so its output was not kept. Run again.")
    return code


def _settings() -> bytes | None:
    file = Path("params.yaml")
    return file.read_bytes() if file.exists() else None


def _die_with(driver: int) -> None:
    """A killed driver frees the workspace's lock, so its stage must not go on writing there."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(driver)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.25)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    os.kill(os.getpid(), signal.SIGKILL)
