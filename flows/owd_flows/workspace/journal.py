"""The journal: what a command has set out to do, written before it starts and erased once it is done.

Whatever stops the command, the next one finds the entry and repeats its steps, each of which is safe to repeat.

| Entry       | Says                                                       | Replayed by               |
| `command`   | a command holds the workspace, and its MLflow attempt      | `workspace.recovery`      |
| `files`     | what the tracked files must become, and whether to commit  | `workspace.recovery`      |
| `abandoned` | the MLflow attempt of a run that was killed                | `tracking.reconciliation` |
| `promotion` | a version, whether it becomes the champion, and why        | `tracking.reconciliation` |
"""

import json
from pathlib import Path
from typing import Any, Literal

from owd_flows.workspace import Workspace

EntryName = Literal["command", "files", "abandoned", "promotion"]


def _file(workspace: Workspace, name: EntryName) -> Path:
    return workspace.private(f"journal-{name}.json")


def write(workspace: Workspace, name: EntryName, /, **content: Any) -> None:
    workspace.write(_file(workspace, name), json.dumps(content))


def read(workspace: Workspace, name: EntryName) -> dict[str, Any] | None:
    try:
        return dict(json.loads(_file(workspace, name).read_bytes()))
    except FileNotFoundError:
        return None


def erase(workspace: Workspace, name: EntryName) -> None:
    _file(workspace, name).unlink(missing_ok=True)
