"""Running the `owd` command, and what it cost."""

import re
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float  # the peak, of all its processes together
    stages: dict[str, float]  # the seconds of each that ran

    def of(self, *names: str) -> float:
        return sum(seconds for stage, seconds in self.stages.items() if stage.partition("@")[0] in names)


def owd(*arguments: object) -> Cost:
    with tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0
        command = [sys.executable, "-m", "owd_flows", *map(str, arguments)]
        process = psutil.Popen(command, stdout=output, stderr=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        seconds = time.perf_counter() - start
        output.seek(0)
        printed = output.read()
    if process.returncode:
        sys.exit(printed)
    stages = {name: float(value) for name, value in re.findall(r"^(\S+) +ran +([\d.]+) s$", printed, re.MULTILINE)}
    return Cost(seconds, peak / 1e9, stages)
