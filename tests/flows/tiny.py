"""A trained workspace in seconds. Earlier releases import this too, so it uses only what they all have."""

import json
from contextlib import chdir

import yaml
from dvc.repo import Repo

from owd_core.demo import compose
from owd_core.stages.__main__ import run_stage

PHOTOS = {"train": 10, "captions": 14, "val": 4}
TINY = {"patches": {"cells": 64}, "evaluate": {"resamples": 0}}
TINY |= {stage: {"steps": 10, "epochs": 0, "batch_size": 4} for stage in ("align", "propose", "train")}


def tiny_sources(folder):
    """The sample's sources, cut down to a few photos."""
    sources = [source for source in compose(folder) if source.role in PHOTOS]
    for source in sources:
        content = json.loads(source.path.read_bytes())
        content["images"] = content["images"][: PHOTOS[source.role]]
        kept = {image["id"] for image in content["images"]}
        content["annotations"] = [each for each in content["annotations"] if each["image_id"] in kept]
        source.path.write_text(json.dumps(content), encoding="utf-8")
    return sources


def reproduce(root, first_stage, **sections):
    """Set parameters, and run the stages from one on. It stores what `owd run` would, but imports torch only once."""
    params = yaml.safe_load((root / "params.yaml").read_bytes())
    for section, values in sections.items():
        params[section] |= values
    (root / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False), encoding="utf-8")
    with chdir(root), Repo() as repo:
        names = [stage.name for stage in repo.index.stages if not stage.is_data_source]
        for name in names[names.index(first_stage) :]:
            run_stage(root, *name.split("@"))
            repo.commit(name, force=True)
