"""DVC as the store of data and outputs: tracking, restoring, and the remote."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from owd_core.errors import OwdError
from owd_flows.workspace import DATA_FILES, Workspace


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
    except OwdError as error:
        raise OwdError(
            f"data/ differs from what DVC recorded, and cannot be restored without loss ({error}). "
            "`dvc pull` fetches what is missing, and `dvc checkout --force` discards edits."
        ) from error


def checkout(workspace: Workspace, targets: Iterable[str] = (), force: bool = False) -> None:
    """Restore files from DVC's cache, and from the remote those that the cache lacks."""
    from dvc.exceptions import CheckoutError

    with open_dvc(workspace) as repo:
        try:
            repo.checkout(targets=list(targets), force=force)
        except CheckoutError:
            if not _has_remote(repo):
                raise
            with _remote_errors():
                repo.pull(targets=list(targets), force=force)


def push(workspace: Workspace) -> None:
    """Send the remote what it lacks, if there is one."""
    with open_dvc(workspace) as repo, _remote_errors():
        if _has_remote(repo):
            repo.push()


@contextmanager
def _remote_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # DVC passes on whatever each storage library raises
        raise OwdError(f"The transfer with the DVC remote failed; the next run tries again. {error}") from error


def _has_remote(repo: Any) -> bool:
    return bool(repo.config["core"].get("remote"))


def fetch_output(workspace: Workspace, commit: str, path: str) -> Path:
    """A stage's output as it was at a commit, whatever `out/` holds now."""
    folder = workspace.private("versions") / commit / path
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _fetch(workspace, commit, path, Path(scratch))
            try:
                (Path(scratch) / path).rename(folder)
            except OSError:
                if not folder.exists():  # else another process fetched it meanwhile
                    raise
    return folder


@contextmanager
def data_of(workspace: Workspace, commit: str, hashes: dict[str, str]) -> Iterator[Path]:
    """A folder whose `data/` is that of a commit: the workspace itself, if its data are the same."""
    if hashes == data_hashes(workspace):
        yield workspace.root
        return
    with tempfile.TemporaryDirectory(dir=workspace.private("")) as scratch:
        _fetch(workspace, commit, "data", Path(scratch))
        yield Path(scratch)


def _fetch(workspace: Workspace, commit: str, path: str, root: Path) -> None:
    from dvc.api import DVCFileSystem

    (root / path).parent.mkdir(exist_ok=True)
    with open_dvc(workspace):
        try:
            DVCFileSystem(str(workspace.root), rev=commit).get(f"/{path}", str(root / path), recursive=True)
        except OSError as error:
            raise OwdError(
                f"{path} of commit {commit[:8]} is in neither DVC's cache nor a remote ({error})."
            ) from error
