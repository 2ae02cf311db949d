"""What comes before the stages. It imports neither Prefect nor MLflow, so an idle run is quick."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from owd_core.data.sources import snapshots
from owd_core.data.tables import read_categories
from owd_core.errors import OwdError
from owd_flows.console import note
from owd_flows.workspace import ROLES, Workspace, code, graph, parameters, sources, storage, versions
from owd_flows.workspace.versions import Version


@dataclass(frozen=True)
class RunPlan:
    workspace: Workspace
    stages: list[graph.Stage]
    until: str | None
    up_to_date: Version | None  # the current version, if the run has nothing to do


@contextmanager
def prepare(workspace: Workspace, changes: Mapping[str, Any], until: str | None, scheduled: bool) -> Iterator[RunPlan]:
    """Plan a run, and hold the workspace's lock while it works."""
    with workspace.locked():
        with parameters.tentatively(workspace):
            stages = _plan(workspace, changes, until, scheduled)
        if version := _up_to_date(workspace, stages):
            versions.commit_settings(workspace)
            storage.push(workspace)
        yield RunPlan(workspace, stages, until, version)


def _plan(workspace: Workspace, changes: Mapping[str, Any], until: str | None, scheduled: bool) -> list[graph.Stage]:
    """Bring parameters, code digests and data up to date, and plan the stages."""
    if not any(each.source.role in ("train", "captions", "images") for each in sources.followed(workspace)):
        raise OwdError(
            "There are no photos to learn from. Add boxes with `owd add train PATH`, captioned photos with "
            "`owd add captions PATH`, or bare photos and names with `owd add images PATH` and "
            "`owd add vocabulary PATH`."
        )
    params = parameters.update(workspace, changes)
    code.refresh(workspace)
    sources.sync(workspace, scheduled)
    if not (workspace.root / "out").exists() and versions.unchanged(workspace):
        try:
            storage.checkout(workspace)
        except OwdError as error:
            note(f"The outputs could not be restored, so they will be computed again. {error}", "yellow")
    stages = graph.plan(workspace, until)
    if params.evaluate.novel and any(stage.due for stage in stages):
        _check_novel(workspace, params.evaluate.novel)
    return stages


def _check_novel(workspace: Workspace, novel: Collection[str]) -> None:
    """Only the last stage reads these names, which is a late place to learn of a misspelt one."""
    from owd_core.evaluation.groups import check_novel

    folders = (folder for role in ROLES for folder in snapshots(workspace.root, role))
    check_novel(novel, {category.name for folder in folders for category in read_categories(folder)})


def _receipt(workspace: Workspace, version: Version) -> str:
    return hashlib.sha256(f"{version.commit} {workspace.name} {workspace.tracking_uri}".encode()).hexdigest()


def mark_published(workspace: Workspace, version: Version) -> None:
    workspace.private("published").write_text(_receipt(workspace, version), encoding="ascii")


def _up_to_date(workspace: Workspace, stages: list[graph.Stage]) -> Version | None:
    """The current version, if no stage is due and MLflow already has it."""
    receipt = workspace.private("published")
    if any(stage.due for stage in stages) or not receipt.exists():
        return None
    version = versions.unchanged(workspace)
    return version if version and receipt.read_text(encoding="ascii") == _receipt(workspace, version) else None
