"""The sources that a workspace follows, and its copies of them under `data/`."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from owd_core.data.sources import Source, fingerprint, snapshot
from owd_core.data.summary import Summary
from owd_core.errors import OwdError
from owd_flows.console import TerminalProgress, note
from owd_flows.workspace import MANIFEST, ROLES, Workspace, storage


@dataclass(frozen=True)
class FollowedSource:
    source: Source
    fingerprint: str  # of the source's files when they were last copied
    paused: bool = False

    @classmethod
    def parse(cls, entry: dict[str, Any]) -> Self:
        if entry["role"] not in ROLES:
            raise OwdError(f"{MANIFEST} names the role {entry['role']!r}. Use one of {', '.join(ROLES)}.")
        images = Path(entry["images"]) if entry.get("images") else None
        source = Source(entry["role"], Path(entry["path"]), images, entry.get("split"))
        return cls(source, entry["fingerprint"], entry.get("paused", False))

    def entry(self) -> dict[str, Any]:
        entry = {
            "role": self.source.role,
            "path": str(self.source.path),
            "images": self.source.images and str(self.source.images),
            "split": self.source.split,
            "fingerprint": self.fingerprint,
            "paused": self.paused,
        }
        return {key: value for key, value in entry.items() if value}


def describe(source: Source) -> str:
    return f"{source.role} {source.path}" + (f" --split {source.split}" if source.split else "")


def followed(workspace: Workspace) -> list[FollowedSource]:
    return [FollowedSource.parse(entry) for entry in workspace.manifest()["sources"]]


def _save(workspace: Workspace, sources: Iterable[FollowedSource]) -> None:
    workspace.write_manifest(workspace.name, [each.entry() for each in sources])


def add(workspace: Workspace, source: Source) -> Summary:
    """Copy a source into DVC's care and follow it. Adding it again refreshes it, and ends a pause."""
    with workspace.locked():
        storage.restore_data(workspace)
        sources = {(each.source.role, each.source.key): each for each in followed(workspace)}
        # Taken first, so that a file that arrives during the copy is picked up by the next run.
        sources[source.role, source.key] = FollowedSource(source, fingerprint(source))
        summary = snapshot(source, workspace.root, TerminalProgress())
        storage.track(workspace, [source.role])
        _save(workspace, sources.values())
        return summary


def remove(workspace: Workspace, role: str, path: Path, split: str | None) -> list[Source]:
    """Take a source out of a role; with no split named, all its splits. Earlier versions keep it."""
    with workspace.locked():
        storage.restore_data(workspace)
        sources = followed(workspace)
        gone = [
            each.source
            for each in sources
            if (each.source.role, each.source.path) == (role, path) and split in (None, each.source.split)
        ]
        if not gone:
            raise OwdError(f"{path} is not a source of {role}. `owd sources` lists them.")
        for source in gone:
            shutil.rmtree(workspace.root / "data" / role / source.key)
        storage.track(workspace, [role])
        _save(workspace, (each for each in sources if each.source not in gone))
        return gone


def sync(workspace: Workspace, scheduled: bool) -> None:
    """Copy again the sources that changed. A missing one fails a scheduled run, which nobody watches."""
    storage.restore_data(workspace)
    for each in followed(workspace):
        if each.paused:
            continue
        try:
            changed = fingerprint(each.source) != each.fingerprint
        except OwdError as error:
            if scheduled:
                raise
            note(f"{error}\nUsing the workspace's copy of {describe(each.source)}.", "yellow")
            continue
        if changed:
            note(f"Reading {describe(each.source)} again, as its files changed.")
            add(workspace, each.source)


def pause_changed(workspace: Workspace) -> list[Source]:
    """Stop following the sources that no longer match their copies. Returns all that are paused."""

    def differs(each: FollowedSource) -> bool:
        try:
            return fingerprint(each.source) != each.fingerprint
        except OwdError:
            return True

    sources = [replace(each, paused=differs(each)) for each in followed(workspace)]
    _save(workspace, sources)
    return [each.source for each in sources if each.paused]
