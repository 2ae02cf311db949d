"""The time and the memory of a call."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def alone(work: Callable[..., object], *arguments: object) -> tuple[float, float]:
    """Seconds, and peak memory in MB, in a new process. Linux only."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_measure, work, *arguments).result()


def _measure(work: Callable[..., object], *arguments: object) -> tuple[float, float]:
    took = seconds(work, *arguments)
    # `getrusage` would count the parent's peak too.
    return took, int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
