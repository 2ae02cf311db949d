"""The stage command, in as many processes as the parameters ask for."""

import signal
from pathlib import Path

from owd_core.errors import EXIT_REFUSED
from owd_core.params import Params
from owd_core.stages.__main__ import main as stage_command


def run_stage_command(arguments: list[str]) -> int:
    processes = Params.load(Path("params.yaml")).train.processes if arguments[:1] == ["train"] else 1
    return _torchrun(processes, arguments) if processes > 1 else stage_command(arguments)


def _torchrun(processes: int, arguments: list[str]) -> int:
    """`torchrun`, but with the exit code of the first process to fail, on which retries depend."""
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import main as torchrun

    launch = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={processes}"]
    try:
        torchrun([*launch, "-m", "owd_core.stages", *arguments])
    except ChildFailedError as error:
        codes = [failure.exitcode for failure in error.failures.values()]
        if EXIT_REFUSED in codes:
            return EXIT_REFUSED
        return 128 + signal.SIGKILL if -signal.SIGKILL in codes else 1
    return 0
