"""Run a command, and end it with all its workers once stdin closes: so when the parent ends, however it does."""

import os
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

SECONDS_TO_END = 5


def stop(pid: int) -> None:
    """End a server and its workers."""
    with suppress(psutil.NoSuchProcess):
        server = psutil.Process(pid)
        family = [server, *server.children(recursive=True)]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    end(process)
            family = psutil.wait_procs(family, timeout=SECONDS_TO_END)[1]


if __name__ == "__main__":
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)

    def stop_with_the_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop(child.pid)

    watcher = threading.Thread(target=stop_with_the_parent, daemon=True)
    watcher.start()
    code = child.wait()
    watcher.join(SECONDS_TO_END * 2)  # the workers may outlast the server
    sys.exit(code)
