"""A running stage's progress bars: one for each of its progress files, and so for each shard."""

from rich.progress import Progress, TaskID


class StageBars:
    def __init__(self, bars: Progress, stage: str) -> None:
        self._bars, self._stage = bars, stage
        self._rows: dict[str, tuple[str, TaskID]] = {}
        self._starting = bars.add_task(stage, total=None)

    def update(self, file: str, task: str, done: int, total: int) -> None:
        self._bars.update(self._starting, visible=False)
        if file in self._rows and self._rows[file][0] != task:
            self._bars.remove_task(self._rows.pop(file)[1])
        if file not in self._rows:
            self._rows[file] = task, self._bars.add_task(f"{self._stage}: {task}")
        self._bars.update(self._rows[file][1], completed=done, total=total)
