"""References to pretrained weights: `NAME_OR_FOLDER@REVISION`.

A hub model's revision is its commit. A folder's is a digest of its files, so either kind of reference says
which weights it means, and can key a cache. An endpoint, `MODEL@http(s)://ADDRESS`, has no weights on this machine.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from owd_core.errors import OwdError

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Pickled weights are never fetched, so they can never be loaded.
_FILES = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja"]
_MODULES = "[0-9]*"  # the folders, such as 1_Pooling, in which sentence-transformers keeps a model's later steps
_PINNED = re.compile(r"(.+)@([0-9a-f]{40})")
_ENDPOINT = re.compile(r"(?:(?P<model>.*?)@)??(?P<address>https?://.*)", re.IGNORECASE | re.DOTALL)


def is_endpoint(reference: str) -> bool:
    """Whether the reference names a server, and so has nothing to pin, download or export."""
    return bool(_ENDPOINT.fullmatch(reference))


def split_endpoint(reference: str) -> tuple[str, str]:
    """An endpoint's model and address. The errors do not quote the reference, as it may hold a secret."""
    match = _ENDPOINT.fullmatch(reference)
    if match and re.search("[@?#]", match["address"]):
        raise OwdError(
            "The captioner's address holds a user, a password or a query, which would be stored with every version. "
            "Take that out of caption.model, and set OWD_CAPTION_API_KEY to the key."
        )
    if not match or not match["model"]:
        raise OwdError("The captioner's endpoint names no model. Set caption.model to MODEL@http://HOST:PORT/v1.")
    return match["model"], match["address"].rstrip("/")


def _parts(reference: str) -> tuple[str, str | None]:
    if Path(reference).expanduser().is_dir() or "@" not in reference:
        return reference, None
    name, _, revision = reference.rpartition("@")
    return name, revision


def _files(folder: Path, modules: bool = True) -> list[Path]:
    folders = [folder, *folder.glob(_MODULES)] if modules and (folder / "modules.json").exists() else [folder]
    return sorted({file for parent in folders for pattern in _FILES for file in parent.glob(pattern)})


def _digest(folder: Path, modules: bool = True) -> str:
    digest = hashlib.sha256()
    for file in _files(folder, modules):
        with file.open("rb") as stream:
            digest.update(file.relative_to(folder).as_posix().encode() + hashlib.file_digest(stream, "sha256").digest())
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

    fetch = partial(snapshot_download, name, revision=revision, allow_patterns=_FILES, tqdm_class=Late)
    try:
        try:
            return Path(fetch(ignore_patterns="[!0-9]*/*"))
        except errors.LocalEntryNotFoundError:
            with suppress(errors.LocalEntryNotFoundError):  # offline, with what release 0.1.0 fetched: no modules
                return Path(fetch(ignore_patterns="*/*", local_files_only=True))
            raise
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
    if is_endpoint(reference):
        raise OwdError("Only caption.model can be an endpoint. For any other role, name a hub model or a folder.")
    name, revision = _parts(reference)
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _download(name, revision)
    elif revision and revision != _digest(folder) and revision != _digest(folder, modules=False):  # as 0.1.0 pinned
        raise OwdError(f"The files in {name} are not revision {revision}. To use them, name it without the @.")
    if not any(folder.glob("*.safetensors")):
        raise OwdError(f"The model {name} has no .safetensors file. Pickled weights are refused: convert them.")
    return folder


def pin(reference: str) -> str:
    """The reference with an exact revision. One that is already pinned, or is an endpoint, is returned as it is."""
    if is_endpoint(reference):
        split_endpoint(reference)  # refuses a password before the reference is stored
        return reference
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


def open_clip_config(reference: str) -> dict[str, Any]:
    """The model's `open_clip_config.json`; empty if it is no open_clip model."""
    file = resolve(reference) / "open_clip_config.json"
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def open_clip_checkpoint(reference: str) -> Path:
    file = resolve(reference) / "open_clip_model.safetensors"  # open_clip prefers a pickle to most other names
    if not file.exists():
        raise OwdError(f"The model {reference} has no {file.name}. Save its weights under that name.")
    return file


def files(reference: str) -> list[Path]:
    """The files that load the model with no network. Some lie in subfolders of `resolve(reference)`."""
    return _files(resolve(reference))


def copy(reference: str, destination: Path, copy_file: Callable[[Path, Path], object] = shutil.copyfile) -> None:
    """Copy the model's files into a folder, which then loads with no network."""
    for file in files(reference):
        target = destination / file.relative_to(resolve(reference))
        target.parent.mkdir(parents=True, exist_ok=True)
        copy_file(file, target)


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
