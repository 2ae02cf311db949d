"""DVC as the store of data and outputs: tracking, restoring, and the remote."""

import logging
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

from owd_core.errors import OwdError
from owd_flows.workspace import DATA_FILES, Workspace, git, parse_yaml
from owd_flows.workspace.objects import ObjectStore, OutputLost, matches


@contextmanager
def open_dvc(workspace: Workspace, create: bool = False) -> Iterator[Any]:
    """The workspace's `dvc.repo.Repo`, silent, with its errors as ours."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    for name in ("dvc", "dvc_data", "dvc_objects"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        # DVC reads every target relative to the current folder.
        with chdir(workspace.root), Repo.init() if create else Repo() as repo:
            yield repo
    except DvcException as error:
        cause = f": {error.__cause__}" if error.__cause__ else ""
        raise OwdError(f"DVC: {error}{cause}") from error
    except sqlite3.OperationalError as error:
        raise OSError(f"DVC cannot keep its state ({error}). Free some disk space, and try again.") from error


def track(workspace: Workspace, roles: Iterable[str]) -> None:
    with open_dvc(workspace) as repo:
        repo.add([f"data/{role}" for role in sorted(roles)])


def data_hashes(workspace: Workspace) -> dict[str, str]:
    """DVC's hash of each role's data."""
    return {Path(file).stem: workspace.read(file)["outs"][0]["md5"] for file in DATA_FILES}


def restore_data(workspace: Workspace) -> None:
    """Make `data/` what its `.dvc` files say, as after a clone. A missing file never means deletion."""
    with open_dvc(workspace) as repo:
        if not repo.status(targets=list(DATA_FILES)):
            return
    try:
        checkout(workspace, DATA_FILES)
    except OutputLost:
        raise
    except OwdError as error:
        raise OwdError(
            f"data/ differs from what DVC recorded, and cannot be restored without loss ({error}). "
            "Move your own files out of it, or discard them with `dvc checkout --force`."
        ) from error


def lock_file_is_readable(workspace: Workspace) -> bool:
    """DVC rewrites `dvc.lock` in place, so a kill or a full disk can leave half of it."""
    from dvc.dvcfile import Lockfile
    from dvc.exceptions import DvcException

    with open_dvc(workspace) as repo:
        try:
            Lockfile(repo, "dvc.lock").load()
        except DvcException:
            return False
    return True


def checkout(workspace: Workspace, targets: Iterable[str] = (), force: bool = False) -> None:
    """Restore files from DVC's cache, and from the remote those that the cache lacks or holds damaged."""
    targets = list(targets)
    with open_dvc(workspace) as repo:
        for out in repo.index.outs:
            if out.use_cache and out.hash_info and (not targets or out.stage.addressing in targets) and out.status():
                ObjectStore(repo).require(out.hash_info.value, str(out))
        repo.checkout(targets=targets, force=force)


def drop_if_damaged(workspace: Workspace, stage: str) -> bool:
    """Delete a stage's outputs if they are not what `dvc.lock` says, and with them the objects at fault."""
    damaged = False
    for out in workspace.read("dvc.lock")["stages"][stage].get("outs", ()):
        folder = workspace.root / out["path"]
        if folder.is_dir() and not matches(folder, out["md5"]):
            damaged = True
            shutil.rmtree(folder)
            with open_dvc(workspace) as repo, suppress(OutputLost):
                ObjectStore(repo).require(out["md5"], out["path"])
    return damaged


def hashes_at(workspace: Workspace, commit: str) -> dict[str, str]:
    """DVC's hash of each role's data and each stage's output at a commit, by path."""
    lock = parse_yaml(git.show(workspace, commit, "dvc.lock")) or {"stages": {}}
    hashes: dict[str, str] = {}
    for stage in lock["stages"].values():
        hashes |= {dep["path"]: dep["md5"] for dep in stage.get("deps", ()) if f"{dep['path']}.dvc" in DATA_FILES}
        hashes |= {out["path"]: out["md5"] for out in stage.get("outs", ())}
    return hashes


def require_commit(workspace: Workspace, commit: str) -> None:
    """Make the cache hold all that a checkout of the commit would take from it."""
    held = hashes_at(workspace, "HEAD")
    with open_dvc(workspace) as repo:
        store = ObjectStore(repo)
        for path, digest in hashes_at(workspace, commit).items():
            if digest != held.get(path) or not store.path(digest).exists():
                store.require(digest, path)


def push(workspace: Workspace, commits: Iterable[str]) -> list[str]:
    """Send the remote, if there is one, what it lacks of these commits. Gives those that cannot be made whole."""
    with open_dvc(workspace) as repo:
        if not (store := ObjectStore(repo)).has_remote:
            return []
        contents = {commit: hashes_at(workspace, commit) for commit in commits}
        paths = {digest: path for hashes in contents.values() for path, digest in hashes.items()}
        whole, lost = set(), set()
        for digest in store.absent_from_remote(paths):
            try:
                whole |= {digest, *store.require(digest, paths[digest]).values()}
            except OutputLost:
                lost.add(digest)
        if whole:
            store.transfer("push", whole)
    return [commit for commit, hashes in contents.items() if lost.intersection(hashes.values())]


def is_cached(workspace: Workspace, commit: str, path: str) -> bool:
    with open_dvc(workspace) as repo:
        return ObjectStore(repo).path(hashes_at(workspace, commit)[path]).exists()


def copy_output(workspace: Workspace, commit: str, path: str, destination: Path) -> Path:
    """Write a stage's output, or a role's data, as it was at a commit."""
    with open_dvc(workspace) as repo:
        store = ObjectStore(repo)
        destination.mkdir(parents=True, exist_ok=True)
        for name, digest in store.require(hashes_at(workspace, commit)[path], path).items():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(store.path(digest), destination / name)
    return destination


def fetch_output(workspace: Workspace, commit: str, path: str) -> Path:
    """A checked copy of a stage's output as it was at a commit, whatever `out/` holds now."""
    folder, digest = workspace.private("versions") / commit / path, hashes_at(workspace, commit)[path]
    if not matches(folder, digest):
        with workspace.locked("versions.lock", wait=True):
            if not matches(folder, digest):  # another process may have fetched it meanwhile
                shutil.rmtree(folder, ignore_errors=True)
                copy_output(workspace, commit, path, folder)
    return folder


@contextmanager
def data_of(workspace: Workspace, commit: str, hashes: dict[str, str]) -> Iterator[Path]:
    """A folder whose `data/` is that of a commit: the workspace itself, if its data are the same."""
    if hashes == data_hashes(workspace):
        yield workspace.root
        return
    with tempfile.TemporaryDirectory(dir=workspace.private("")) as scratch:
        for role in hashes:
            copy_output(workspace, commit, f"data/{role}", Path(scratch, "data", role))
        yield Path(scratch)
