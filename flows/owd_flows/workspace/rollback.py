"""Return a workspace's files to an earlier version, as a new commit."""

import yaml

from owd_core.data.sources import Source
from owd_core.errors import OwdError
from owd_flows.workspace import MANIFEST, STATE_FILES, Workspace, git, manifest_text, recovery, sources, storage
from owd_flows.workspace.versions import Version

DERIVED = ("dvc.lock", "code.yaml")
"""The files that an interrupted run changes. They hold nobody's work: DVC's run cache keeps its results."""


def restore(workspace: Workspace, version: Version) -> list[Source]:
    """Restore data, parameters and outputs, and journal the promotion. Returns the sources that are now paused."""
    with recovery.exclusive(workspace):
        if edited := [file for file in git.uncommitted(workspace, *STATE_FILES) if file not in DERIVED]:
            raise OwdError(
                f"There are uncommitted changes to {', '.join(edited)}, which a rollback would discard. "
                "Make them a version with `owd run`, or keep them with `git commit -a`."
            )
        storage.restore_data(workspace)
        storage.require_commit(workspace, version.commit)
        contents = {file: git.show(workspace, version.commit, file) for file in STATE_FILES}
        followed = sources.pausing_changed(workspace, yaml.safe_load(contents[MANIFEST])["sources"])
        contents[MANIFEST] = manifest_text(workspace.name, [each.entry() for each in followed])
        promotion = {"version": version.id, "promoted": True, "reason": "restored by a rollback"}
        recovery.commit_files(workspace, contents, f"Roll back to version {version.version}", promotion)
        return [each.source for each in followed if each.paused]
