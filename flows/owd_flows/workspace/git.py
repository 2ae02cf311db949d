"""git, as the record of a workspace's parameters and versions."""

import subprocess

from owd_core.errors import OwdError
from owd_flows.workspace import Workspace


def run(workspace: Workspace, *arguments: str, check: bool = True, stdin: str = "") -> str:
    done = subprocess.run(
        ["git", *arguments], cwd=workspace.root, input=stdin, capture_output=True, encoding="utf-8", errors="replace"
    )
    if check and done.returncode:
        raise OwdError(f"git {' '.join(arguments[:2])} failed in {workspace.root}: {done.stderr.strip()}")
    return done.stdout.rstrip()


def uncommitted(workspace: Workspace, *files: str) -> list[str]:
    return [line[3:] for line in run(workspace, "status", "--porcelain", "--", *files).splitlines()]


def commit(workspace: Workspace, message: str, *files: str) -> None:
    """Commit these files if they changed, and nothing else that the user may have staged."""
    if changed := uncommitted(workspace, *files):
        identity = []
        for key, fallback in (("user.name", "owd"), ("user.email", "owd@localhost")):
            if not run(workspace, "config", key, check=False):
                identity += ["-c", f"{key}={fallback}"]
        run(workspace, "add", "--force", "--", *changed)
        run(workspace, *identity, "commit", "--quiet", "--file=-", "--", *changed, stdin=message)
