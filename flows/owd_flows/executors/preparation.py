"""What comes before the stages. An idle run with the embedded MLflow imports neither that nor Prefect."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from owd_core.errors import OwdError
from owd_flows.console import note
from owd_flows.executors import preflight
from owd_flows.tracking import backup
from owd_flows.workspace import Workspace, code, graph, parameters, recovery, sources, storage, versions
from owd_flows.workspace.versions import Version


@dataclass(frozen=True)
class RunRequest:
    changes: Mapping[str, Any]  # to the parameters
    until: str | None  # the last stage, for a run that makes no version
    cluster: str | None  # the cluster file
    scheduled: bool


@dataclass(frozen=True)
class RunPlan:
    workspace: Workspace
    request: RunRequest
    stages: list[graph.Stage]
    up_to_date: Version | None  # the current version, if the run has nothing to do


@contextmanager
def prepare(workspace: Workspace, request: RunRequest) -> Iterator[RunPlan]:
    """Plan a run, and hold the workspace while it works."""
    with recovery.exclusive(workspace):
        with parameters.tentatively(workspace):
            stages = _plan(workspace, request)
        # A run that stops early says nothing of the later stages, so it must commit no settings.
        version = None if request.until or any(stage.due for stage in stages) else versions.unchanged(workspace)
        if not request.until and not backup.is_reconciled(workspace):
            from owd_flows.tracking.reconciliation import reconcile

            reconcile(workspace)
        if version:
            versions.commit_settings(workspace)
            versions.push(workspace)
        yield RunPlan(workspace, request, stages, version)


def _plan(workspace: Workspace, request: RunRequest) -> list[graph.Stage]:
    """Bring parameters, code digests and data up to date, and check that the stages that are due can run."""
    preflight.check_photos(workspace)
    params = parameters.update(workspace, request.changes)
    code.refresh(workspace)
    sources.sync(workspace, request.scheduled)
    if not (workspace.root / "out").exists() and versions.unchanged(workspace):
        try:
            storage.checkout(workspace)
        except OwdError as error:
            note(f"The outputs could not be restored, so they will be computed again. {error}", "yellow")
    stages = graph.plan(workspace, request.until)
    preflight.check_stages(workspace, params, {stage.name for stage in stages if stage.due}, request.cluster)
    return stages
