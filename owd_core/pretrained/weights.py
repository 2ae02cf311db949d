"""References to pretrained weights: `NAME_OR_FOLDER@REVISION`.

A hub model's revision is its commit. A folder's is a digest of its files, so either kind of reference says
which weights it means, and can key a cache.
"""

import hashlib
import json
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from owd_core.errors import OwdError

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Pickled weights are never fetched, so they can never be loaded.
_FILES = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja"]
_PINNED = re.compile(r"(.+)@([0-9a-f]{40})")


def _parts(reference: str) -> tuple[str, str | None]:
    if Path(reference).expanduser().is_dir() or "@" not in reference:
        return reference, None
    name, _, revision = reference.rpartition("@")
    return name, revision


def _files(folder: Path) -> list[Path]:
    return sorted({file for pattern in _FILES for file in folder.glob(pattern)})


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for file in _files(folder):
        with file.open("rb") as stream:
            digest.update(file.name.encode() + hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:40]


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import errors, snapshot_download
    from tqdm import tqdm

    class Late(tqdm):  # type: ignore[misc]
        """Shows nothing for a model that is already on disk."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options, delay=2)

        def display(self, *args: Any, **options: Any) -> bool:
            return bool(self.n and super().display(*args, **options))

    try:
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=_FILES, ignore_patterns="*/*", tqdm_class=Late)
        )
    except errors.GatedRepoError as error:
        raise OwdError(
            f"The model {name} is gated. Accept its terms on huggingface.co and set HF_TOKEN, "
            "or name a local folder that holds it."
        ) from error
    except (errors.HfHubHTTPError, errors.HFValidationError, errors.LocalEntryNotFoundError) as error:
        raise OwdError(
            f"The model {name} is not a local folder, and could not be fetched from huggingface.co "
            f"({str(error).splitlines()[0]}). Check the name, the revision and the network."
        ) from error


@cache
def resolve(reference: str) -> Path:
    """The folder that holds the weights, downloaded if need be."""
    name, revision = _parts(reference)
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _download(name, revision)
    elif revision and revision != _digest(folder):
        raise OwdError(f"The files in {name} are not revision {revision}. To use them, name it without the @.")
    if not any(folder.glob("*.safetensors")):
        raise OwdError(f"The model {name} has no .safetensors file. Pickled weights are refused: convert them.")
    return folder


def pin(reference: str) -> str:
    """The same weights, named by an exact revision. One that is already pinned costs nothing."""
    if _PINNED.fullmatch(reference):
        return reference
    name, folder = _parts(reference)[0], resolve(reference)
    if Path(name).expanduser().is_dir():
        return f"{folder.resolve()}@{_digest(folder)}"
    return f"{name}@{folder.name}"


def config(reference: str) -> dict[str, Any]:
    """The model's `config.json`, from which its adapter is chosen; empty if it has none."""
    file = resolve(reference) / "config.json"
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def files(reference: str) -> list[Path]:
    """All that is needed to load the model with no network."""
    return _files(resolve(reference))


def load(model_class: Any, reference: str, dtype: Any, **options: Any) -> Any:
    """A frozen transformers model on the device. One that would be partly random is refused."""
    from transformers.utils import logging

    from owd_core.pretrained.runtime import device

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, report = model_class.from_pretrained(
        resolve(reference),
        dtype=dtype,
        use_safetensors=True,
        use_kernels=False,  # they would be unpinned code, fetched from the hub
        output_loading_info=True,
        **options,
    )
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise OwdError(
            f"The model {reference} lacks {len(missing)} of the weights of a {type(model).__name__}, "
            f"such as {missing[0]}. Name a model of that kind."
        )
    return model.to(device()).eval().requires_grad_(False)
