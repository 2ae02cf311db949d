"""Run one stage in the workspace that is the current folder: `python -m owd_core.stages embed val`."""

import argparse
import importlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from owd_core.errors import EXIT_REFUSED, OwdError
from owd_core.params import Params
from owd_core.progress import Progress
from owd_core.stages.context import Context
from owd_core.stages.outputs import CURVES, progress_file


def run_stage(
    root: Path, stage: str, role: str = "", shard: tuple[int, int] | None = None, out: Path | None = None
) -> None:
    """Run a stage. Its output folder appears whole or not at all."""
    leads = os.environ.get("RANK", "0") == "0"  # under torchrun, the first process speaks for all
    file = progress_file(root, stage, role, shard[0] if shard else None)
    file.parent.mkdir(parents=True, exist_ok=True)
    progress = Progress(file if leads else None)
    with tempfile.TemporaryDirectory(dir=root / ".owd", prefix="stage-") as scratch:
        temporary = Path(scratch) / "out"
        temporary.mkdir()
        try:
            context = Context(root, Params.load(root / "params.yaml"), temporary, role, shard, progress)
            importlib.import_module(f"owd_core.stages.{stage}").run(context)
        except Exception as error:
            progress.error(str(error) if isinstance(error, OwdError) else f"{type(error).__name__}: {error}")
            raise
        if leads and not shard:
            if progress.curves:
                (temporary / CURVES).write_text(json.dumps(progress.curves, sort_keys=True), encoding="utf-8")
            for written in temporary.iterdir():  # safetensors writes files that only their owner can read
                written.chmod(written.stat().st_mode | temporary.stat().st_mode & 0o666)
            out = out or context.output_of(stage, role)
            shutil.rmtree(out, ignore_errors=True)
            out.parent.mkdir(parents=True, exist_ok=True)
            temporary.rename(out)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="owd-stage", description=__doc__)
    parser.add_argument("stage")
    parser.add_argument("role", nargs="?", default="")
    parser.add_argument(
        "--shard", type=int, nargs=2, metavar=("INDEX", "COUNT"), help="only fill the cache, for one share"
    )
    parser.add_argument("--out", type=Path, help="write here rather than under out/")
    args = parser.parse_args(argv)
    try:
        run_stage(Path.cwd(), args.stage, args.role, args.shard and tuple(args.shard), args.out)
    except OwdError as error:
        print(error, file=sys.stderr)
        return EXIT_REFUSED
    return 0


if __name__ == "__main__":
    sys.exit(main())
