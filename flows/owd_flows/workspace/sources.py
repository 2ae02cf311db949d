"""The sources that a workspace follows, and its copies of them under `data/`."""

import json
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from owd_core.data.sources import Source, fingerprint, snapshot
from owd_core.data.summary import Summary
from owd_core.errors import OwdError
from owd_flows.console import TerminalProgress, note
from owd_flows.workspace import MANIFEST, ROLES, Workspace, manifest_text, recovery, storage

HOMES = "homes"  # in `.owd`: the folders in which the workspace has been


@dataclass(frozen=True, kw_only=True)
class MovedSource(Source):
    """A source inside the workspace, which has moved with it. Its copy under `data/` keeps its name."""

    original: Source

    @property
    def key(self) -> str:
        return self.original.key


@dataclass(frozen=True)
class FollowedSource:
    source: Source
    fingerprint: str  # of the source's files when they were last copied
    paused: bool = False

    @classmethod
    def parse(cls, workspace: Workspace, entry: dict[str, Any]) -> Self:
        if entry["role"] not in ROLES:
            raise OwdError(f"{MANIFEST} names the role {entry['role']!r}. Use one of {', '.join(ROLES)}.")
        source = Source(
            entry["role"],
            Path(entry["path"]),
            Path(entry["images"]) if entry.get("images") else None,
            entry.get("split"),
        )
        path, images = _relocated(workspace, source.path), source.images and _relocated(workspace, source.images)
        if (path, images) != (source.path, source.images):
            source = MovedSource(source.role, path, images, source.split, original=source)
        return cls(source, entry["fingerprint"], entry.get("paused", False))

    def entry(self) -> dict[str, Any]:
        source = self.source.original if isinstance(self.source, MovedSource) else self.source
        entry = {
            "role": source.role,
            "path": str(source.path),
            "images": source.images and str(source.images),
            "split": source.split,
            "fingerprint": self.fingerprint,
            "paused": self.paused,
        }
        return {key: value for key, value in entry.items() if value}


def _homes(workspace: Workspace) -> list[str]:
    file = workspace.private(HOMES)
    return list(json.loads(file.read_bytes())) if file.exists() else []


def _remember_home(workspace: Workspace) -> None:
    workspace.write(workspace.private(HOMES), json.dumps(sorted({*_homes(workspace), str(workspace.root)})))


def _relocated(workspace: Workspace, path: Path) -> Path:
    former = (home for home in _homes(workspace) if path.is_relative_to(home) and not path.exists())
    return next((workspace.root / path.relative_to(home) for home in former), path)


def describe(source: Source) -> str:
    return f"{source.role} {source.path}" + (f" --split {source.split}" if source.split else "")


def followed(workspace: Workspace) -> list[FollowedSource]:
    return [FollowedSource.parse(workspace, entry) for entry in workspace.manifest()["sources"]]


def _save(workspace: Workspace, sources: Iterable[FollowedSource]) -> None:
    workspace.write(MANIFEST, manifest_text(workspace.name, [each.entry() for each in sources]))


def add(workspace: Workspace, source: Source) -> Summary:
    """Copy a source into DVC's care and follow it. Adding it again refreshes it, and ends a pause."""
    with recovery.changing_data(workspace):
        _remember_home(workspace)
        sources = {(each.source.role, each.source.path, each.source.split): each for each in followed(workspace)}
        identity = source.role, source.path, source.split
        if identity in sources and isinstance(moved := sources[identity].source, MovedSource):
            source = replace(moved, images=source.images, original=replace(moved.original, images=source.images))
        # Taken first, so that a file that arrives during the copy is picked up by the next run.
        sources[identity] = FollowedSource(source, fingerprint(source))
        summary = snapshot(source, workspace.root, TerminalProgress())
        storage.track(workspace, [source.role])
        _save(workspace, sources.values())
        return summary


def remove(workspace: Workspace, role: str, path: Path, split: str | None) -> list[Source]:
    """Take a source out of a role; with no split named, all its splits. Earlier versions keep it."""
    with recovery.changing_data(workspace):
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
    _remember_home(workspace)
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


def pausing_changed(workspace: Workspace, entries: Iterable[dict[str, Any]]) -> list[FollowedSource]:
    """The sources of a manifest, with those paused that no longer match their copies."""

    def differs(each: FollowedSource) -> bool:
        try:
            return fingerprint(each.source) != each.fingerprint
        except OwdError:
            return True

    sources = (FollowedSource.parse(workspace, entry) for entry in entries)
    return [replace(each, paused=differs(each)) for each in sources]
