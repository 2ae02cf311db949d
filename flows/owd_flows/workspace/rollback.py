"""Return a workspace's files to an earlier version, as a new commit."""

from owd_core.data.sources import Source
from owd_core.errors import OwdError
from owd_flows.workspace import STATE_FILES, Workspace, git, sources, storage
from owd_flows.workspace.versions import Version

DERIVED = ("dvc.lock", "code.yaml")
"""The files that an interrupted run changes. They hold nobody's work: DVC's run cache keeps its results."""


def restore(workspace: Workspace, version: Version) -> list[Source]:
    """Restore data, parameters and outputs. Returns the sources that are now paused."""
    if edited := [file for file in git.uncommitted(workspace, *STATE_FILES) if file not in DERIVED]:
        raise OwdError(
            f"There are uncommitted changes to {', '.join(edited)}, which a rollback would discard. "
            "Make them a version with `owd run`, or keep them with `git commit -a`."
        )
    storage.restore_data(workspace)
    name = workspace.name
    try:
        _check_out(workspace, version.commit)
    except BaseException:
        _check_out(workspace, "HEAD")
        raise
    workspace.write_manifest(name, workspace.manifest()["sources"])
    paused = sources.pause_changed(workspace)
    git.commit(workspace, f"Roll back to version {version.version}", *STATE_FILES)
    return paused


def _check_out(workspace: Workspace, commit: str) -> None:
    git.run(workspace, "restore", f"--source={commit}", "--staged", "--worktree", "--", *STATE_FILES)
    storage.checkout(workspace, force=True)
