"""Make two versions and an export in the current folder, with the release that PYTHONPATH holds."""

from pathlib import Path

from tiny import TINY, reproduce, tiny_sources

import owd_core
from owd_flows.cli import app

WORKSPACE = Path("workspace").resolve()


def owd(*arguments):
    assert not app(["-C", str(WORKSPACE), *map(str, arguments)], standalone_mode=False)


def make_version(first_stage, **sections):
    reproduce(WORKSPACE, first_stage, **sections)
    owd("run")


assert Path(owd_core.__file__).is_relative_to(Path.cwd()), "the installed owd hides the release"
owd("init", WORKSPACE)
for source in tiny_sources(Path("sample").resolve()):
    owd("add", source.role, source.path)
make_version("ingest@train", **TINY)
make_version("train", train={"steps": 20})
owd("promote", 2)
owd("export", "model", "export")
for number in (1, 2):
    owd("detect", "sample/images/val_00.jpg", "--model", number, "--threshold", 0, "--out", f"boxes-{number}.json")
