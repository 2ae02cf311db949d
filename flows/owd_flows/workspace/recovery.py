"""Changes to a workspace's files that happen wholly or not at all, through the journal."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from owd_core.errors import OwdError
from owd_flows.console import note
from owd_flows.workspace import DATA_FILES, MANIFEST, Workspace, WorkspaceBusy, git, journal, storage
from owd_flows.workspace.objects import OutputLost

PARAMS = "params.yaml"


@contextmanager
def exclusive(workspace: Workspace) -> Iterator[None]:
    """Hold the workspace in order to change it, having finished or undone what the last holder left."""
    with workspace.locked() as outermost:
        if not outermost:
            yield
            return
        _recover(workspace)
        journal.write(workspace, "command")
        try:
            yield
        except BaseException:
            with suppress(OwdError, OSError):  # on a full disk, say; the next command tries again
                _recover(workspace)
            raise
        journal.erase(workspace, "command")


def recover_if_idle(workspace: Workspace) -> None:
    """For a command that only reads: recover, unless the journal belongs to a command that still works."""
    if journal.read(workspace, "command") is not None:
        with suppress(WorkspaceBusy), workspace.locked():
            _recover(workspace)


@contextmanager
def changing_data(workspace: Workspace) -> Iterator[None]:
    """Unless the block ends, `data/` and the list of sources go back to what they are now."""
    with exclusive(workspace):
        storage.restore_data(workspace)
        contents = {file: workspace.text(file) for file in (MANIFEST, *DATA_FILES)}
        journal.write(workspace, "files", head=git.head(workspace), contents=contents, targets=DATA_FILES)
        yield
        journal.erase(workspace, "files")


def commit_files(workspace: Workspace, contents: Mapping[str, str], message: str, promotion: dict[str, Any]) -> None:
    """Commit new contents, check out the data and outputs that they name, and journal a promotion."""
    with exclusive(workspace):
        details = {"message": message, "params": workspace.text(PARAMS), "promotion": promotion}
        journal.write(workspace, "files", head=git.head(workspace), contents=contents, targets=(), **details)
        _replay(workspace)


def _recover(workspace: Workspace) -> None:
    if (command := journal.read(workspace, "command")) is None:
        return
    for folder in workspace.private("").glob("add-*"):
        shutil.rmtree(folder, ignore_errors=True)
    git.remove_stale_locks(workspace)
    (workspace.root / ".dvc/tmp/rwlock").unlink(missing_ok=True)  # DVC's list of the stages that are running
    if not storage.lock_file_is_readable(workspace):
        git.discard(workspace, "dvc.lock")  # DVC's run cache still has the finished stages
    if entry := journal.read(workspace, "files"):
        if "message" in entry:
            note(f"Finishing what was interrupted: {entry['message']}.", "yellow")
        _replay(workspace)
    if command.get("attempt"):
        git.discard(workspace, "version.json")  # it counts only once it is committed
        journal.write(workspace, "abandoned", attempt=command["attempt"])
    journal.erase(workspace, "command")


def _replay(workspace: Workspace) -> None:
    """Carry out the `files` entry. What could never succeed is given up, so that it blocks no later command."""
    entry = journal.read(workspace, "files")
    assert entry
    if entry["head"] == git.head(workspace):  # else the commit was made, or the user has moved on
        _write(workspace, entry)
    if "promotion" in entry:
        journal.write(workspace, "promotion", **entry["promotion"])
    try:
        storage.checkout(workspace, entry["targets"], force=True)
    except OutputLost as error:
        note(str(error), "yellow")
    journal.erase(workspace, "files")


def _write(workspace: Workspace, entry: dict[str, Any]) -> None:
    contents, params = entry["contents"], workspace.text(PARAMS)
    for file, text in contents.items():
        workspace.write(file, text)
    if "message" in entry:
        try:
            git.commit(workspace, entry["message"], *contents)
        except OwdError:
            git.discard(workspace, *contents)
            journal.erase(workspace, "files")
            raise
        finally:
            if params not in (entry["params"], contents[PARAMS]):  # the user edited it after the interruption
                workspace.write(PARAMS, params)
