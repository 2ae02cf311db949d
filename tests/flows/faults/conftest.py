"""A tiny workspace with three versions, made once and copied for each fault."""

import itertools
import json
import shutil
import signal

import pytest

from tests.flows.forked import ForkedOwd
from tests.flows.harness import copy_workspace
from tests.flows.tiny import TINY, reproduce, tiny_sources

SMALL = ["embedder.model=sentence-transformers/all-MiniLM-L6-v2", "proposals.pretrained=null", "promote.tolerance=1"]
SMALL += ["caption.model=microsoft/resnet-50"]


@pytest.fixture(scope="session")
def three_versions(forking, tmp_path_factory):
    """Version 2 has other data and weights than version 1. Version 3, the champion, only resamples differently.

    DVC's run cache also holds `evaluate.resamples` 4 and 5, so those make a version and compute nothing.
    """
    folder = tmp_path_factory.mktemp("faults")
    owd = ForkedOwd(folder / "tiny", **forking, GIT_AUTHOR_NAME="A", GIT_COMMITTER_NAME="A", EMAIL="a@example.org")
    owd("init", owd.root)
    for source in tiny_sources(folder / "sample"):
        owd("add", source.role, source.path)
    owd("run", "--until", "ingest@vocabulary", *(f"--set={each}" for each in SMALL))
    reproduce(owd.root, "ingest@train", **TINY)
    owd("run")
    (folder / "bare").mkdir()
    shutil.copy(folder / "sample/images/captions_50.jpg", folder / "bare")
    owd("add", "images", folder / "bare")
    reproduce(owd.root, "ingest@train", train={"steps": 20})
    owd("run")
    for resamples in (5, 4, 3):
        reproduce(owd.root, "evaluate", evaluate={"resamples": resamples})
    owd("run")
    return owd


@pytest.fixture
def owd(three_versions, tmp_path):
    return ForkedOwd(copy_workspace(three_versions.root, tmp_path / "tiny"), **three_versions.environment)


@pytest.fixture
def photos(three_versions):
    return three_versions.root.parent / "sample/images"


@pytest.fixture(scope="session")
def boxes(three_versions):
    """What a model finds in one photo."""

    def detect(owd, model="champion"):
        photo, file = three_versions.root.parent / "sample/images/val_00.jpg", owd.root.parent / "boxes.json"
        owd("detect", photo, "--model", model, "--threshold", 0, "--out", file)
        return json.loads(file.read_bytes())["annotations"]

    return detect


@pytest.fixture(scope="session")
def first_boxes(three_versions, boxes):
    first = boxes(three_versions, 1)
    assert first and first != boxes(three_versions, 3)
    shutil.rmtree(three_versions.root / ".owd/versions")
    return first


@pytest.fixture
def killed_at_each_step(owd, tmp_path):
    """For each step of a command, a copy of `owd` in which the command was killed there."""

    def trials(*arguments):
        for step in itertools.count(1):
            copy = ForkedOwd(copy_workspace(owd.root, tmp_path / f"step-{step}"), **owd.environment)
            code, _, err = copy.attempt(*arguments, killed_at=step)
            if code != -signal.SIGKILL:
                assert code == 0, err
                return
            print("Killed at step", step)
            yield copy
            shutil.rmtree(copy.root)

    return trials
