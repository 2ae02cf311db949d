"""Make a reproduced workspace one commit, one MLflow run and one model version, however often it is tried."""

from owd_core.data.sources import Source
from owd_flows.tracking import promotion
from owd_flows.tracking.promotion import Decision
from owd_flows.tracking.registry import PROMOTION_TAG, Registry
from owd_flows.tracking.runs import Tracker, mlflow_errors
from owd_flows.workspace import Workspace, preparation, rollback, versions
from owd_flows.workspace.versions import Version


def record(workspace: Workspace, tracker: Tracker) -> Version:
    """Commit, log and register the workspace's state. Steps that were done before are skipped."""
    registry = Registry(workspace)
    if version := versions.unchanged(workspace):
        versions.commit_settings(workspace)
        entry = registry.entries().get(version.commit)
        run_id = entry.run_id if entry else version.mlflow_run
        logged = run_id is not None and registry.has_run(run_id)
        if logged:
            if tracker.opened and tracker.run_id != run_id:  # lost outputs were computed again, unchanged
                tracker.client.delete_run(tracker.run_id)
            tracker.run_id = str(run_id)
    if not (version and logged):
        tracker.log_outputs(workspace)
        registry.log_model(tracker.run_id, workspace.root / "out/package")
    version = version or versions.commit_version(workspace, tracker.run_id)
    tracker.tag({"mlflow.source.git.commit": version.commit, "owd.version": version.version})
    registry.register(version, tracker.run_id)
    tracker.finish(f"version {version.version}")
    return version


def gate(workspace: Workspace, version: Version) -> Decision | None:
    """Judge a version for promotion, once. None if it was judged before."""
    registry = Registry(workspace)
    if PROMOTION_TAG in registry.entries()[version.commit].tags:
        return None
    decision = promotion.judge(workspace, version, registry.aliased())
    registry.decide(version, decision.promoted, decision.reason)
    return decision


def roll_back(workspace: Workspace, version: Version) -> list[Source]:
    """Restore a version's files, and make it the champion. Returns the sources that are now paused."""
    with workspace.locked(), mlflow_errors():
        registry = Registry(workspace)
        registry.aliased()  # if MLflow cannot be reached, nothing has been touched yet
        paused = rollback.restore(workspace, version)
        record(workspace, Tracker(workspace, versions.inputs_digest(workspace)))
        registry.decide(version, True, "restored by a rollback")
        preparation.mark_published(workspace, version)
        return paused
