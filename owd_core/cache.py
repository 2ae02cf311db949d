"""Per-image results, kept outside DVC's outputs. Deleting any of it changes nothing but time."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from xxhash import xxh3_64_hexdigest

from owd_core.errors import OwdError

Arrays = dict[str, np.ndarray]
DEFAULT_GB, USER_GB = 20.0, 1.0
SHARES = {"grids": 0.68, "teacher": 0.17}  # these kinds are large, and leave the others room under the cap
CHECKPOINT = "checkpoint"  # this kind is stored even past the cap, and never evicted for another
RECOUNT_SHARE = 0.02  # other processes write too: count again after writing this share of the cap


def digest(*parts: object) -> str:
    """A short name for JSON-like values, arrays, and the contents of files and folders."""

    def encode(value: object) -> object:
        if isinstance(value, np.ndarray):
            return hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, Path) and value.is_dir():
            return {child.name: child for child in value.iterdir()}
        if isinstance(value, Path):
            with value.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
        return sorted(value) if isinstance(value, frozenset) else repr(value)

    return hashlib.sha256(json.dumps(parts, default=encode, sort_keys=True).encode()).hexdigest()[:24]


def pack_json(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _checksum(array: np.ndarray) -> str:
    return f"{array.dtype}{array.shape}{xxh3_64_hexdigest(array.tobytes())}"


def _size(folder: Path) -> int:
    total = 0
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                total += entry.stat().st_size
    return total


class Cache:
    """Namespaces of entries under one size cap.

    When it is full, the namespaces that have gone unused longest make room. Those that this process uses stay,
    and what does not fit is not stored: for passes over more data than fits, that keeps a fixed share of
    hits, where evicting the oldest entry would leave none.
    """

    def __init__(self, workspace: Path) -> None:
        self.folder = Path(os.environ.get("OWD_CACHE_DIR") or workspace / ".owd" / "cache")
        try:
            self.cap = float(os.environ.get("OWD_CACHE_GB") or DEFAULT_GB) * 1e9
        except ValueError:
            raise OwdError(f"OWD_CACHE_GB is {os.environ['OWD_CACHE_GB']!r}: give a number.") from None
        self._in_use: set[Path] = set()
        self._sizes: dict[Path, int] = {}
        self._uncounted = float("inf")

    @staticmethod
    def of_user() -> "Cache":
        """For what depends on no photo, and so serves every workspace. It lies beside the downloaded models."""
        from huggingface_hub.constants import HF_ASSETS_CACHE

        cache = Cache(Path())
        cache.folder, cache.cap = Path(HF_ASSETS_CACHE, "owd"), USER_GB * 1e9
        return cache

    def namespace(self, kind: str, *key: object) -> "Namespace":
        """`key` is everything besides the image that shapes this kind of result."""
        folder = self.folder / f"{kind}-{digest(*key)}"
        with suppress(OSError):  # it may be read-only, or made by a pod under another user
            folder.mkdir(parents=True, exist_ok=True)
            os.utime(folder)
        self._in_use.add(folder)
        return Namespace(self, folder)

    def admit(self, folder: Path, size: int) -> bool:
        if folder.name.startswith(CHECKPOINT):
            return True
        if self._uncounted > RECOUNT_SHARE * self.cap:
            folders = (each for each in self.folder.iterdir() if not each.name.startswith(CHECKPOINT))
            self._sizes = {each: _size(each) for each in folders if each.is_dir()}
            self._uncounted = 0
        if self._sizes.get(folder, 0) + size > SHARES.get(folder.name.partition("-")[0], 1) * self.cap:
            return False
        while sum(self._sizes.values()) + size > self.cap:
            idle = [each for each in self._sizes if each not in self._in_use and each.exists()]
            if not idle:
                return False
            oldest = min(idle, key=lambda each: each.stat().st_mtime)
            shutil.rmtree(oldest, ignore_errors=True)
            del self._sizes[oldest]
        self._sizes[folder] = self._sizes.get(folder, 0) + size
        self._uncounted += size
        return True


class Namespace:
    """Entries of one kind, made by the same code and settings."""

    def __init__(self, cache: Cache, folder: Path) -> None:
        self.cache, self.folder = cache, folder
        self.full = False  # whether the last entry was turned away, so that filling ahead is wasted

    def __contains__(self, name: str) -> bool:
        return (self.folder / name).exists()

    def get(self, name: str, only: str | None = None) -> Arrays | None:
        """The entry, or None if it is missing or damaged."""
        try:
            with safe_open(self.folder / name, "np") as entry:
                arrays = {key: entry.get_tensor(key) for key in ([only] if only else entry.keys())}
                checksums = entry.metadata() or {}
        except (OSError, SafetensorError):
            return None
        return arrays if all(checksums.get(key) == _checksum(array) for key, array in arrays.items()) else None

    def get_or_compute(self, name: str, compute: Callable[[], Arrays], only: str | None = None) -> Arrays:
        """The entry, made if it is missing, and stored unless empty. `only` names the one array to read."""
        arrays = self.get(name, only)
        if arrays is None and (arrays := compute()):
            self.put(name, arrays)
        return arrays or {}

    def put(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        packed = {key: np.require(value, requirements="C") for key, value in arrays.items()}
        data = save(packed, {key: _checksum(array) for key, array in packed.items()})
        self.full = not self.cache.admit(self.folder, len(data))
        if not self.full:
            temporary = self.folder / f".{uuid.uuid4().hex}"
            with suppress(FileNotFoundError):  # the cache may be deleted under a running stage
                self.folder.mkdir(parents=True, exist_ok=True)
                temporary.write_bytes(data)
                temporary.replace(self.folder / name)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
