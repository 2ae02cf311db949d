"""A pod's first process: the stage command, with the checks that running away from the driver calls for."""

import argparse
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from owd_core.code import stage_digest
from owd_core.errors import EXIT_REFUSED, OwdError
from owd_core.progress import Progress
from owd_flows.executors.kubernetes.work import Work
from owd_flows.executors.torchrun import run_stage_command


def _check_gpus(count: int) -> None:
    """Refuse to fall back on the CPU, unless the cluster file hides the GPUs on purpose."""
    if not count or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return
    import torch

    if (found := torch.cuda.device_count() if torch.cuda.is_available() else 0) < count:
        raise OwdError(
            f"The pod asked for {count} GPUs, and torch {torch.__version__} can use {found}. Its node needs an NVIDIA "
            f"driver for CUDA {torch.version.cuda}, and the image must find that driver. To use the CPU, set `gpus: 0`."
        )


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
    _check_gpus(options.gpus)
    if options.shard:  # shards only fill the cache, whose keys cover their inputs
        return run_stage_command([work.stage, work.role, "--shard", *options.shard])
    check_inputs()
    code = run_stage_command([work.stage, work.role, "--out", options.out])
    check_inputs()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage")
    parser.add_argument("role", nargs="?", default="")
    parser.add_argument("--code", required=True, help="the driver's digest of the stage's code")
    parser.add_argument("--inputs", required=True, help="the driver's digest of the stage's inputs")
    parser.add_argument("--shard", nargs=2, metavar=("INDEX", "COUNT"))
    parser.add_argument("--gpus", type=int, default=0)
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
