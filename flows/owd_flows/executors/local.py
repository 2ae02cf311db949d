"""Reproduce one stage through DVC, follow what it reports, and end it if the run is stopped."""

import json
import os
import re
import signal
import sysconfig
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from owd_core.errors import EXIT_REFUSED, OwdError
from owd_flows.workspace import Workspace
from owd_flows.workspace.storage import drop_if_damaged, open_dvc

Event = dict[str, Any]
"""A line of a progress file, with its `file`; or `{"event": "log", "text": ...}` for printed lines."""

SECONDS_BETWEEN_READS = 0.5


@dataclass(frozen=True)
class Outcome:
    stage: str
    how: Literal["ran", "restored", "up to date"]
    seconds: float = 0.0


class StageFailed(OwdError):
    def __init__(self, message: str, worth_retrying: bool) -> None:
        super().__init__(message)
        self.worth_retrying = worth_retrying

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.worth_retrying)


class Tail:
    """The whole lines that have been added to some files since the last look."""

    def __init__(self) -> None:
        self.offsets: dict[Path, int] = {}

    def lines(self, file: Path) -> list[str]:
        try:
            with file.open("rb") as stream:
                stream.seek(self.offsets.get(file, 0))
                whole, newline, _ = stream.read().rpartition(b"\n")
        except FileNotFoundError:
            return []
        self.offsets[file] = self.offsets.get(file, 0) + len(whole + newline)
        return whole.decode(errors="replace").split("\n") if newline else []


def reproduce(
    workspace: Workspace, stage: str, environment: dict[str, str], listen: Callable[[list[Event]], None]
) -> Outcome:
    """Bring one stage up to date. DVC runs in this process, which saves its start-up at every stage."""
    log = workspace.private("logs") / f"{stage}.log"
    log.parent.mkdir(exist_ok=True)
    for file in (log, *_progress_files(workspace, stage)):
        file.unlink(missing_ok=True)
    environment = {
        **environment,
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
        "PYTHONUNBUFFERED": "1",
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        "OWD_STAGE_LOG": str(log),
        "OWD_DRIVER_PID": str(os.getpid()),
    }

    def run() -> bool:
        with open_dvc(workspace) as repo:
            changed = bool(repo.reproduce(stage, single_item=True, run_env=environment))
        # DVC restores from its run cache without looking at the bytes.
        return run() if changed and not log.exists() and drop_if_damaged(workspace, stage) else changed

    start, errors = time.monotonic(), []
    # DVC ignores Ctrl-C while it waits on the main thread, so it gets another.
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run)
        try:
            for events in _follow(future, workspace, stage, log):
                errors += [event["text"] for event in events if event["event"] == "error"]
                listen(events)
        finally:
            while not future.done():
                _kill(stage)
                wait([future], timeout=0.1)
    try:
        changed = future.result()
    except OwdError as error:
        raise _failure(stage, error, errors, log) from None
    how: Literal["ran", "restored"] = "ran" if log.exists() else "restored"
    return Outcome(stage, how, time.monotonic() - start) if changed else Outcome(stage, "up to date")


def _progress_files(workspace: Workspace, stage: str) -> list[Path]:
    return sorted(workspace.private("progress").glob(f"{stage}.*jsonl"))


def _follow(future: Future[bool], workspace: Workspace, stage: str, log: Path) -> Iterator[list[Event]]:
    tail, done = Tail(), False
    while not done:
        done = bool(wait([future], timeout=SECONDS_BETWEEN_READS).done)
        events: list[Event] = []
        for file in _progress_files(workspace, stage):
            for line in tail.lines(file):
                with suppress(json.JSONDecodeError):  # a pod that is killed can leave half a line
                    events.append({**json.loads(line), "file": file.name})
        if printed := tail.lines(log):
            events.append({"event": "log", "text": "\n".join(printed)})
        yield events


def _kill(stage: str) -> None:
    """Kill the stage and its own children. Finished images are already in the cache."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if child.environ().get("DVC_STAGE") == stage:
                child.kill()


def _failure(stage: str, error: OwdError, reported: list[str], log: Path) -> StageFailed:
    status = re.search(r"exited with (-?\d+)$", str(error))
    code = int(status[1]) if status else None
    last_lines = "\n".join(Tail().lines(log)[-6:])
    if code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        cause = "It was killed, most likely for lack of memory."
    elif code is None:
        cause = str(error)
    else:
        cause = reported[-1] if reported else last_lines or str(error)
    where = f"\nIts whole output is in {log}" if log.exists() and code != EXIT_REFUSED else ""
    return StageFailed(f"The stage {stage} failed. {cause}{where}", code not in (None, EXIT_REFUSED))
