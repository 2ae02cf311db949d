"""Make two versions and an export in the current folder, with the release that PYTHONPATH holds.

The stages run in this process and `dvc commit` records them, which stores what `owd run` would but imports
torch only once. `owd run` then makes each version.
"""

import json
from contextlib import chdir
from pathlib import Path

import yaml
from dvc.repo import Repo

import owd_core
from owd_core.demo import compose
from owd_core.stages.__main__ import run_stage
from owd_flows.cli import app

PHOTOS = {"train": 10, "captions": 14, "val": 4}
SCHEDULE = {"steps": 10, "epochs": 0, "batch_size": 4}
WORKSPACE = Path("workspace").resolve()


def owd(*arguments):
    assert not app(["-C", str(WORKSPACE), *map(str, arguments)], standalone_mode=False)


def shortened(file, count):
    content = json.loads(file.read_bytes())
    content["images"] = content["images"][:count]
    kept = {image["id"] for image in content["images"]}
    content["annotations"] = [each for each in content["annotations"] if each["image_id"] in kept]
    file.write_text(json.dumps(content), encoding="utf-8")
    return file


def make_version(first_stage, **sections):
    params = yaml.safe_load((WORKSPACE / "params.yaml").read_bytes())
    for section, values in sections.items():
        params[section] |= values
    (WORKSPACE / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False), encoding="utf-8")
    with chdir(WORKSPACE), Repo() as repo:
        names = [stage.name for stage in repo.index.stages if not stage.is_data_source]
        for name in names[names.index(first_stage) :]:
            run_stage(WORKSPACE, *name.split("@"))
            repo.commit(name, force=True)
    owd("run")


assert Path(owd_core.__file__).is_relative_to(Path.cwd()), "the installed owd hides the release"
owd("init", WORKSPACE)
for source in compose(Path("sample").resolve()):
    owd("add", source.role, shortened(source.path, PHOTOS[source.role]))
tiny = {"patches": {"cells": 64}, "evaluate": {"resamples": 0}, "align": SCHEDULE, "propose": SCHEDULE}
make_version("ingest@train", **tiny, train=SCHEDULE)
make_version("train", train={"steps": 20})
owd("promote", 2)
owd("export", "model", "export")
for number in (1, 2):
    owd("detect", "sample/images/val_00.jpg", "--model", number, "--threshold", 0, "--out", f"boxes-{number}.json")
