"""What a stage's task says of itself: in Prefect's log, and on a stderr that shows no progress bars."""

import time
from collections.abc import Callable
from datetime import timedelta

from rich.filesize import decimal

from owd_core.stages.outputs import output_of
from owd_flows.console import err, note
from owd_flows.executors.local import Event, Outcome
from owd_flows.workspace import Workspace

SECONDS_BETWEEN_LINES = 20


class Narrator:
    def __init__(self, workspace: Workspace, stage: str, log: Callable[[str], object]) -> None:
        self._workspace, self._stage, self._log = workspace, stage, log
        self._counts: dict[str, dict[str, tuple[int, int]]] = {}  # done and total, by task and then by shard
        self._began = self._spoke = time.monotonic()

    def start(self) -> None:
        self._tell("Started.")

    def hear(self, events: list[Event]) -> None:
        """Call it often, with events or none: it speaks when it has been silent for long enough."""
        for event in events:
            if event["event"] == "progress":
                self._counts.setdefault(event["task"], {})[event["file"]] = event["done"], event["total"]
        if time.monotonic() - self._spoke >= SECONDS_BETWEEN_LINES:
            self._tell(f"Working for {_duration(time.monotonic() - self._began)}{self._progress()}.")

    def end(self, outcome: Outcome) -> None:
        done = {
            "ran": f"Ran in {_duration(outcome.seconds)}{self._progress()}.",
            "restored": "Restored from DVC's run cache, as it has run on these inputs before.",
            "up to date": "Up to date: its inputs, parameters and code have not changed.",
        }[outcome.how]
        folder = output_of(*self._stage.split("@"))
        sizes = [file.stat().st_size for file in (self._workspace.root / folder).rglob("*") if file.is_file()]
        self._log(f"{done} {folder} holds {len(sizes):,} file{'s' * (len(sizes) != 1)}, {decimal(sum(sizes))}.")

    def _progress(self) -> str:
        sums = {task: map(sum, zip(*shards.values(), strict=True)) for task, shards in self._counts.items()}
        return "".join(f"; {task} {done:,} of {total:,}" for task, (done, total) in sums.items() if total)

    def _tell(self, text: str) -> None:
        self._spoke = time.monotonic()
        self._log(text)
        if not err.is_terminal:
            note(f"{self._stage}: {text}")


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
