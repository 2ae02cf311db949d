"""A copy of what only MLflow knows, the aliases and the reasons for them, kept in the `.git` folder.

It does not import MLflow, so an idle run can ask it whether the embedded registry needs a look.
"""

import hashlib
from pathlib import Path

import msgspec

from owd_flows.workspace import Workspace, git, journal, versions


class RegistryBackup(msgspec.Struct):
    aliases: dict[str, str] = {}  # the id of each alias's version
    reasons: dict[str, str] = {}  # why each version was or was not promoted, by id
    registry: str = ""  # a digest of the address and name that it was taken from
    stamp: str = ""  # a digest of the embedded database's state, and of the versions, at that time


def _file(workspace: Workspace) -> Path:
    return git.folder(workspace) / "owd-registry.json"


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _registry(workspace: Workspace) -> str:
    return _digest(workspace.tracking_uri, workspace.name)


def _stamp(workspace: Workspace) -> str:
    if not (database := workspace.embedded_database) or not database.exists():
        return ""
    ids = [version.id for version in versions.history(workspace)]
    return _digest(_registry(workspace), database.stat().st_size, database.stat().st_mtime_ns, ids)


def load(workspace: Workspace) -> RegistryBackup:
    try:
        return msgspec.json.decode(_file(workspace).read_bytes(), type=RegistryBackup)
    except (FileNotFoundError, msgspec.DecodeError):
        return RegistryBackup()


def save(workspace: Workspace, aliases: dict[str, str], reasons: dict[str, str]) -> None:
    content = RegistryBackup(aliases, reasons, _registry(workspace), _stamp(workspace))
    workspace.write(_file(workspace), msgspec.json.encode(content).decode())


def is_own_registry(workspace: Workspace) -> bool:
    """Whether the registry is the embedded one, or the server that the workspace last wrote to."""
    return bool(workspace.embedded_database) or load(workspace).registry == _registry(workspace)


def is_reconciled(workspace: Workspace) -> bool:
    """Whether the registry is known to agree with git. Of a server, that is never known without asking."""
    pending = journal.read(workspace, "promotion") or journal.read(workspace, "abandoned")
    return not pending and "" != _stamp(workspace) == load(workspace).stamp
