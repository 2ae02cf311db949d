"""A pod's first process: the stage command, with the checks that running away from the driver calls for."""

import argparse
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from owd_core.code import stage_digest
from owd_core.errors import EXIT_REFUSED, OwdError
from owd_core.progress import Progress
from owd_core.stages.__main__ import main as stage_command
from owd_flows.executors.kubernetes.work import Work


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


def _run(work: Work, options: argparse.Namespace) -> int:
    def check_inputs() -> None:
        if work.inputs_digest() != options.inputs:
            shutil.rmtree(options.out, ignore_errors=True)
            raise OwdError(f"The inputs of {work.name} changed after its Job was submitted. Run again.")

    if stage_digest(work.stage) != options.code:
        raise OwdError(
            f"The image holds other code for {work.stage} than the driver does, so its results would be "
            "recorded under the wrong code. Build the image from the driver's version of owd."
        )
    if options.shard:  # shards only fill the cache, whose keys cover their inputs
        return stage_command([work.stage, work.role, "--shard", *options.shard])
    check_inputs()
    arguments = [work.stage, work.role, "--out", options.out]
    code = _torchrun(options.processes, arguments) if options.processes > 1 else stage_command(arguments)
    check_inputs()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage")
    parser.add_argument("role", nargs="?", default="")
    parser.add_argument("--code", required=True, help="the driver's digest of the stage's code")
    parser.add_argument("--inputs", required=True, help="the driver's digest of the stage's inputs")
    parser.add_argument("--shard", nargs=2, metavar=("INDEX", "COUNT"))
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--out")
    options = parser.parse_args(argv)
    work = Work(Path.cwd(), options.stage, options.role)
    try:
        return _run(work, options)
    except OwdError as error:
        Progress(work.progress).error(str(error))
        print(error, file=sys.stderr)
        return EXIT_REFUSED


if __name__ == "__main__":
    # A container's first process ignores signals that it has no handler for, and would hold its GPU.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
