"""The objects in DVC's cache and remote. DVC trusts their names, so each is checked here before it is used."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from owd_core.errors import OwdError

FOLDER = ".dir"  # ends the hash of a folder, whose object lists its files


class OutputLost(OwdError):
    """No whole copy of some data or output is left."""


def _md5(file: Path) -> str:
    status = file.stat()
    return _md5_at(file, status.st_size, status.st_ctime_ns)


@lru_cache(1 << 16)
def _md5_at(file: Path, _size: int, _changed: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _listing(folder: Path) -> bytes:
    """The object by which DVC would list a folder."""
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    return json.dumps([{"md5": _md5(files[name]), "relpath": name} for name in sorted(files)]).encode()


def matches(folder: Path, digest: str) -> bool:
    """Whether a folder holds exactly what DVC's hash stands for."""
    return folder.is_dir() and hashlib.md5(_listing(folder), usedforsecurity=False).hexdigest() + FOLDER == digest


@contextmanager
def remote_errors() -> Iterator[None]:
    try:
        yield
    except OwdError:
        raise
    except Exception as error:  # DVC passes on whatever each storage library raises
        raise OwdError(f"The transfer with the DVC remote failed; the next run tries again. {error}") from error


class ObjectStore:
    def __init__(self, repo: Any) -> None:
        self._repo = repo
        self.has_remote = bool(repo.config["core"].get("remote"))

    def path(self, digest: str) -> Path:
        return Path(self._repo.cache.local.oid_to_path(digest))

    def require(self, digest: str, name: str) -> dict[str, str]:
        """Make the output `name` whole in the cache, from the workspace or the remote. Gives its files' hashes."""
        working = Path(self._repo.root_dir, name)
        self._obtain([digest], digest, working)
        if not digest.endswith(FOLDER):
            return {}
        files = {entry["relpath"]: entry["md5"] for entry in json.loads(self.path(digest).read_bytes())}
        self._obtain(files.values(), digest, working)
        return files

    def adopt(self, folder: Path, digest: str) -> bool:
        """Put a folder's files into the cache, if they are the ones that the hash stands for."""
        if not matches(folder, digest):
            return False
        for file in folder.rglob("*"):
            if file.is_file() and self._lacking([_md5(file)]):
                with self._adding(_md5(file)) as temporary:
                    shutil.copyfile(file, temporary)
        with self._adding(digest) as temporary:
            temporary.write_bytes(_listing(folder))
        return True

    def check_remote(self) -> None:
        """Refuse a remote whose settings are wrong, or whose storage library is not installed."""
        if self.has_remote:
            try:
                self._repo.cloud.get_remote_odb()
            except Exception as error:
                raise OwdError(f"The DVC remote cannot be used: {error}") from error

    def absent_from_remote(self, digests: Collection[str]) -> set[str]:
        """The hashes that the remote lacks. DVC sends a folder's listing last, so that vouches for its files."""
        with remote_errors():
            return set(digests) - set(self._repo.cloud.get_remote_odb().list_oids_exists(digests))

    def transfer(self, direction: str, digests: Iterable[str]) -> None:
        """`push` or `pull` objects."""
        from dvc_data.hashfile.hash_info import HashInfo

        with remote_errors():
            if failed := getattr(self._repo.cloud, direction)([HashInfo("md5", each) for each in digests]).failed:
                raise OSError(f"{len(failed)} files were not transferred.")

    def _obtain(self, wanted: Collection[str], digest: str, working: Path) -> None:
        if not (lacking := self._lacking(wanted)) or self.adopt(working, digest):
            return
        if self.has_remote:
            self.transfer("pull", lacking)
        if self._lacking(lacking):
            raise OutputLost(
                f"{working.relative_to(self._repo.root_dir)} ({digest}) is missing or damaged in DVC's cache, and "
                f"{'the remote has no whole copy' if self.has_remote else 'there is no remote'}. "
                "If another clone has it, give both one DVC remote and use `owd run` there."
            )

    def _lacking(self, digests: Iterable[str]) -> list[str]:
        """The objects that are missing, once the damaged ones are deleted."""
        lacking = []
        for digest in digests:
            file = self.path(digest)
            if not file.exists() or _md5(file) != digest.removesuffix(FOLDER):
                file.unlink(missing_ok=True)
                lacking.append(digest)
        return lacking

    @contextmanager
    def _adding(self, digest: str) -> Iterator[Path]:
        temporary = self.path(digest).with_name(f".{uuid.uuid4().hex}.tmp")
        temporary.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.chmod(0o444)
        temporary.replace(self.path(digest))
