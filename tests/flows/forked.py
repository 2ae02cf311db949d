"""`owd` in a process of its own, forked with its imports done, which can be killed at any of its steps."""

import multiprocessing
import os
import re
import resource
import signal
import sys
import tempfile
from pathlib import Path

from sqlalchemy import Engine, event

from owd_flows.cli import main
from tests.flows.harness import Owd

PROCESSES = multiprocessing.get_context("forkserver")
SCRATCH = re.compile(r"\.dvc/tmp/|\.owd/(writing-|add-|model-|tmp|versions|logs|progress|homes|.*lock$)")


def _kill_at(step, root):
    """SIGKILL this process and its children just before a step.

    A step is a line of owd that, for the first time by this route, changes a file, git or MLflow's database.
    """
    seen = set()

    def reach(kind):
        frame, route = sys._getframe(), [kind]
        while frame := frame.f_back:
            if "owd_flows" in frame.f_code.co_filename:
                route.append((frame.f_code.co_filename, frame.f_lineno))
            if frame.f_code.co_name == "log_outputs":  # its many calls only add to one unfinished run
                route = [kind]
        seen.add(tuple(route))
        if len(seen) == step:
            os.killpg(0, signal.SIGKILL)

    def audit(name, arguments):
        if name == "subprocess.Popen" and {"add", "commit", "update-ref"} & set(map(str, arguments[1])):
            reach(name)
        elif name in ("os.rename", "os.remove") or (name == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            file = str(arguments[name == "os.rename"])
            if file.startswith(str(root)) and not SCRATCH.search(file):
                reach(name)

    @event.listens_for(Engine, "before_cursor_execute")
    def execute(connection, cursor, statement, *_):
        if statement.startswith(("INSERT", "UPDATE", "DELETE")):
            reach("sql")

    sys.addaudithook(audit)


def _main(root, arguments, environment, folder, step, file_bytes):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for descriptor in (1, 2):
        os.dup2(os.open(Path(folder, str(descriptor)), os.O_WRONLY | os.O_CREAT), descriptor)
    if file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    if step:
        _kill_at(step, root)
    sys.argv = ["owd", "-C", str(root), *map(str, arguments)]
    main()


class ForkedOwd(Owd):
    def attempt(self, *arguments, killed_at=None, file_bytes=None):
        """The exit code, stdout and stderr. With `file_bytes`, a write past that size fails, as on a full disk."""
        with tempfile.TemporaryDirectory() as folder:
            given = self.root, arguments, self.environment, folder, killed_at, file_bytes
            process = PROCESSES.Process(target=_main, args=given)
            process.start()
            process.join()
            return process.exitcode, *(Path(folder, name).read_text(encoding="utf-8") for name in "12")
