"""git, as the record of a workspace's parameters and versions."""

import subprocess
from pathlib import Path

import psutil

from owd_core.errors import OwdError
from owd_flows.workspace import Workspace

SECONDS_FOR_GIT_TO_END = 30


def _output(workspace: Workspace, *arguments: str, check: bool = True, stdin: str = "") -> str:
    done = subprocess.run(
        ["git", "--no-optional-locks", *arguments],
        cwd=workspace.root,
        input=stdin.encode(errors="replace"),
        capture_output=True,
    )
    if check and done.returncode:
        cause = done.stderr.decode(errors="replace").strip()
        raise OwdError(f"git {' '.join(arguments[:2])} failed in {workspace.root}: {cause}")
    return done.stdout.decode(errors="surrogateescape")


def run(workspace: Workspace, *arguments: str, check: bool = True, stdin: str = "") -> str:
    return _output(workspace, *arguments, check=check, stdin=stdin).rstrip()


def show(workspace: Workspace, commit: str, file: str) -> str:
    """A file as a commit holds it; empty if the commit lacks it."""
    return _output(workspace, "show", f"{commit}:{file}", check=False)


def head(workspace: Workspace) -> str:
    return run(workspace, "rev-parse", "HEAD")


def folder(workspace: Workspace) -> Path:
    """The `.git` folder."""
    return workspace.root / run(workspace, "rev-parse", "--git-common-dir")


def uncommitted(workspace: Workspace, *files: str) -> list[str]:
    return [line[3:] for line in run(workspace, "status", "--porcelain", "--", *files).splitlines()]


def commit(workspace: Workspace, message: str, *files: str) -> None:
    """Commit these files if they changed, and nothing else that the user may have staged."""
    if changed := uncommitted(workspace, *files):
        run(workspace, "add", "--force", "--", *changed)
    if changed := changed and uncommitted(workspace, *changed):  # only the index may have differed
        identity = []
        for key, fallback in (("user.name", "owd"), ("user.email", "owd@localhost")):
            if not run(workspace, "config", key, check=False):
                identity += ["-c", f"{key}={fallback}"]
        run(workspace, *identity, "commit", "--quiet", "--file=-", "--", *changed, stdin=message)


def discard(workspace: Workspace, *files: str) -> None:
    """Make files, and their entries in the index, what the last commit holds."""
    for file in uncommitted(workspace, *files):
        if text := show(workspace, "HEAD", file):
            workspace.write(file, text)
        else:
            (workspace.root / file).unlink(missing_ok=True)
        run(workspace, "reset", "--quiet", "--", file)


def remove_stale_locks(workspace: Workspace) -> None:
    """Remove the lock files of a git that was killed. One that still runs in the workspace is waited for."""
    store = folder(workspace)
    if locks := [*store.glob("*.lock"), *store.glob("refs/heads/**/*.lock")]:
        running = [
            process
            for process in psutil.process_iter(["name", "cwd"])
            if process.info["name"] == "git" and process.info["cwd"] == str(workspace.root)
        ]
        for process in psutil.wait_procs(running, SECONDS_FOR_GIT_TO_END)[1]:
            if process.status() != psutil.STATUS_ZOMBIE:
                raise OwdError(f"git, process {process.pid}, is working in {workspace.root}. Try again when it ends.")
        for lock in locks:
            lock.unlink(missing_ok=True)
