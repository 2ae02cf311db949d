"""The three ways in which a version is chosen. Each journals its decision, then has MLflow reconciled."""

from dataclasses import asdict

from owd_core.data.sources import Source
from owd_core.errors import OwdError
from owd_flows.tracking import promotion
from owd_flows.tracking.client import mlflow_errors
from owd_flows.tracking.promotion import Decision
from owd_flows.tracking.reconciliation import REGISTRY_LOCK, reconcile
from owd_flows.tracking.runs import Tracker
from owd_flows.workspace import Workspace, journal, recovery, rollback, versions
from owd_flows.workspace.versions import Version


def record(workspace: Workspace, tracker: Tracker, inputs: str) -> tuple[Version, Decision | None]:
    """Judge and commit a reproduced workspace. With no decision, its result is still that version's."""
    _check_unedited(workspace, inputs)
    with mlflow_errors():
        if version := versions.unchanged(workspace):
            versions.commit_settings(workspace)
            tracker.flush()
            tracker.client.delete_run(tracker.run_id)
            return version, None
        tracker.log_outputs(workspace)
        with workspace.locked(REGISTRY_LOCK, wait=True):
            registry = reconcile(workspace)
            candidate = versions.next_record(workspace, tracker.run_id, taken=registry.last_number)
            decision = promotion.judge(workspace, candidate, registry.aliased())
            _check_unedited(workspace, inputs)  # again, as scoring the champion can take long
            journal.write(workspace, "promotion", version=candidate.id, **asdict(decision))
            return versions.commit_version(workspace, candidate), decision


def _check_unedited(workspace: Workspace, inputs: str) -> None:
    if versions.inputs_digest(workspace) != inputs:
        raise OwdError("The parameters or the data were edited during the run, so it made no version. Run again.")


def promote(workspace: Workspace, version: Version) -> None:
    """Make a version the champion, unless its model is lost."""
    with workspace.locked(REGISTRY_LOCK, wait=True), mlflow_errors():
        reconcile(workspace).register(version, with_model=True)
        journal.write(workspace, "promotion", version=version.id, promoted=True, reason="promoted by hand")
        reconcile(workspace)


def roll_back(workspace: Workspace, version: Version) -> list[Source]:
    """Restore a version's files, and make it the champion. Returns the sources that are now paused."""
    with recovery.exclusive(workspace), workspace.locked(REGISTRY_LOCK, wait=True):
        reconcile(workspace)  # if MLflow cannot be reached, nothing has been touched yet
        paused = rollback.restore(workspace, version)
        reconcile(workspace)
        return paused
