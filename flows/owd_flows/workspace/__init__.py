"""A workspace: a git and DVC repository that holds one detector's data, parameters and versions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from owd_core.errors import OwdError

FORMAT = 1
MANIFEST = "workspace.yaml"
ROLES = ("train", "val", "examples", "captions", "images", "vocabulary")
DATA_FILES = tuple(f"data/{role}.dvc" for role in ROLES)
INPUT_FILES = ("params.yaml", "dvc.yaml", "code.yaml", *DATA_FILES)
"""The files that together decide every result."""
STATE_FILES = (*INPUT_FILES, MANIFEST, "dvc.lock", "version.json")
"""The files that a version commits and a rollback restores."""


def check_format(content: Any, name: str) -> None:
    if content["format"] > FORMAT:
        raise OwdError(f"{name} has format {content['format']}, and this owd reads {FORMAT}. Upgrade owd.")


def parse_yaml(text: str | bytes) -> Any:
    """As `yaml.safe_load`, through libyaml, which is ten times as fast on `dvc.lock`."""
    return yaml.load(text, yaml.CSafeLoader)


def manifest_text(name: str, sources: list[dict[str, Any]]) -> str:
    content = {"format": FORMAT, "name": name, "sources": sources}
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


class WorkspaceBusy(OwdError):
    """Another process holds the workspace's lock."""


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def find(cls, start: Path) -> Self:
        """The workspace that holds this folder."""
        start = start.resolve()
        for folder in (start, *start.parents) if start.is_dir() else ():
            if (folder / MANIFEST).is_file():
                return cls(folder)
        raise OwdError(f"{start} is not in a workspace. Make one with `owd init DIR`, or name one with -C DIR.")

    def private(self, name: str) -> Path:
        """A path in `.owd`, which holds what git and DVC do not version."""
        (self.root / ".owd").mkdir(exist_ok=True)
        return self.root / ".owd" / name

    def read(self, name: str) -> Any:
        try:
            return parse_yaml((self.root / name).read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise OwdError(f"{name} cannot be read: {error}") from error

    def write(self, name: str | Path, text: str) -> None:
        """Replace a file atomically and durably, unless it already says this."""
        file, content = self.root / name, text.encode(errors="surrogateescape")
        if not file.exists() or file.read_bytes() != content:
            temporary = self.private(f"writing-{os.getpid()}")
            with temporary.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            temporary.replace(file)

    def text(self, name: str) -> str:
        """A file's content, which `write` restores byte for byte."""
        return (self.root / name).read_bytes().decode(errors="surrogateescape")

    def manifest(self) -> dict[str, Any]:
        content = self.read(MANIFEST)
        if not isinstance(content, dict) or not {"format", "name", "sources"} <= content.keys():
            raise OwdError(f"{MANIFEST} needs the keys format, name and sources. Restore it with git.")
        check_format(content, MANIFEST)
        return content

    @property
    def name(self) -> str:
        """The name of the MLflow experiment and registered model."""
        return str(self.manifest()["name"])

    @property
    def tracking_uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{self.private('mlflow.db')}"

    @property
    def embedded_database(self) -> Path | None:
        """MLflow's database, if it is the workspace's own."""
        file = self.private("mlflow.db")
        return file if self.tracking_uri == f"sqlite:///{file}" else None

    @property
    def image_cache(self) -> Path:
        return Path(os.environ.get("OWD_CACHE_DIR") or self.private("cache")).resolve()

    @contextmanager
    def locked(self, name: str = "lock", wait: bool = False) -> Iterator[bool]:
        """Hold a lock, which the system frees if this process dies. Gives False if the caller held it already."""
        lock = FileLock(self.private(name), is_singleton=True)
        try:
            lock.acquire(timeout=-1 if wait else 0)
        except Timeout:
            raise WorkspaceBusy(f"Another owd command is working in {self.root}. Try again when it ends.") from None
        try:
            yield lock.lock_counter == 1
        finally:
            lock.release()
