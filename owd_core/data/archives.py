"""Archives as sources: a zip as it was downloaded, a tar file, or a folder of WebDataset shards."""

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from owd_core.data.folders import CLUTTER, find_files
from owd_core.data.images import is_image
from owd_core.data.splits import CONTAINERS, split_folder
from owd_core.errors import OwdError

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
UNSUPPORTED = (".7z", ".rar")


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES + UNSUPPORTED) and not path.is_dir()


def unpacked(path: Path, scratch: Path) -> Path:
    """The folder under `scratch` that `path` was unpacked to, or `path` itself if it is not packed."""
    if is_archive(path):
        _unpack(path, scratch)
        inside = [each for each in scratch.iterdir() if not each.name.startswith(CLUTTER)]
        wrapper = len(inside) == 1 and inside[0].is_dir() and inside[0].name.lower() not in CONTAINERS
        return inside[0] if wrapper and not split_folder([inside[0].name]) else scratch
    if not (path.is_dir() and any(path.glob("[!.]*.tar"))) or any(map(is_image, find_files(path))):
        return path
    for shard in sorted(path.glob("[!.]*.tar")):
        _unpack(shard, scratch / shard.stem)
    return scratch


def _unpack(file: Path, folder: Path) -> None:
    """Both libraries keep members inside `folder`, whatever their names say."""
    if file.suffix.lower() in UNSUPPORTED:
        raise OwdError(f"{file} is a {file.suffix} archive, which is not read. Unpack it, and add the folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        if file.suffix.lower() == ".zip":
            with zipfile.ZipFile(file) as zipped:
                _check_room(file, sum(member.file_size for member in zipped.infolist()), folder)
                for member in zipped.infolist():
                    member.filename = member.filename.replace("\\", "/")  # as Windows PowerShell writes them
                    zipped.extract(member, folder)
        else:
            with tarfile.open(file) as tar:
                _check_room(file, sum(item.size for item in tar), folder)
                tar.extractall(folder, filter="data")
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, tarfile.TarError) as error:
        reason = "it is encrypted" if "encrypted" in str(error) else str(error).splitlines()[0].rstrip(":")
        raise OwdError(f"{file} cannot be unpacked ({reason}). Unpack it yourself, and add the folder.") from error


def _check_room(file: Path, size: int, folder: Path) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise OwdError(
            f"{file} unpacks to {size / 1e9:.1f} GB, and the workspace's disk has {free / 1e9:.1f} GB free. "
            "Unpack it on another disk, and add the folder."
        )
