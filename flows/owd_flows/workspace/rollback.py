"""Return a workspace to an earlier version, as a new commit."""

from owd_core.data.sources import Source
from owd_core.errors import OwdError
from owd_flows.tracking import publishing
from owd_flows.tracking.registry import Registry
from owd_flows.tracking.runs import Tracker, mlflow_errors
from owd_flows.workspace import STATE_FILES, Workspace, preparation, sources, storage, versions
from owd_flows.workspace.versions import Version

DERIVED = ("dvc.lock", "code.yaml")
"""A run that was cut short changes these. They hold nobody's work: DVC's run cache keeps its results."""


def roll_back(workspace: Workspace, version: Version) -> list[Source]:
    """Restore data, parameters, outputs and the alias. Returns the sources that are now paused."""
    with workspace.locked(), mlflow_errors():
        if edited := [file for file in workspace.uncommitted(*STATE_FILES) if file not in DERIVED]:
            raise OwdError(
                f"There are uncommitted changes to {', '.join(edited)}, which a rollback would discard. "
                "Make them a version with `owd run`, or keep them with `git commit -a`."
            )
        storage.restore_data(workspace)
        registry = Registry(workspace)
        registry.holder()  # if MLflow cannot be reached, nothing has been touched yet
        name = workspace.name
        try:
            _restore(workspace, version.commit)
        except BaseException:
            _restore(workspace, "HEAD")
            raise
        workspace.write_manifest(name, workspace.manifest()["sources"])
        paused = sources.pause_changed(workspace)
        workspace.commit(f"Roll back to version {version.version}", *STATE_FILES)
        publishing.record(workspace, Tracker(workspace, versions.inputs_digest(workspace)))
        registry.decide(version, True, "restored by a rollback")
        preparation.mark_published(workspace, version)
        return paused


def _restore(workspace: Workspace, commit: str) -> None:
    workspace.git("restore", f"--source={commit}", "--staged", "--worktree", "--", *STATE_FILES)
    storage.checkout(workspace, force=True)
