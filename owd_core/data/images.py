"""The one image reader: whatever the file's mode and EXIF orientation, it gives upright 8-bit RGB."""

import hashlib
import io
import os
import struct
from pathlib import Path

import numpy as np
import pi_heif  # type: ignore[import-untyped]
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from owd_core.data.folders import find_files
from owd_core.data.records import Photo
from owd_core.errors import OwdError

MAX_PIXELS = 170_000_000
MAX_IMAGE_BYTES = 1 << 30
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "JPEG2000", "PPM")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}
    | {".heic", ".heif", ".hif", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm"}
)
UNSUPPORTED_SUFFIXES = frozenset(  # listed, so that they get reported
    {".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".raw", ".exr", ".hdr", ".pfm"}
    | {".dcm", ".psd", ".svg", ".tga", ".pcx", ".dds", ".qoi", ".sgi", ".fits"}
)
SENSOR_DEPTHS = (8, 10, 12, 16)

ImageLike = str | os.PathLike[str] | bytes | Image.Image

pi_heif.register_heif_opener()


class UnreadableImage(OwdError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"{self.name} cannot be read: {self.reason}."


def read_image(source: ImageLike) -> Image.Image:
    if isinstance(source, bytes | Image.Image):
        return decode(source, "The image")[0]
    return decode(read_bytes(Path(source)), os.fspath(source))[0]


def read_bytes(file: Path) -> bytes:
    try:
        if not file.is_file():
            raise UnreadableImage(str(file), "there is no such file")
        if file.stat().st_size > MAX_IMAGE_BYTES:
            raise UnreadableImage(str(file), f"the file is over the limit of {MAX_IMAGE_BYTES >> 20} MB")
        return file.read_bytes()
    except OSError as error:
        raise UnreadableImage(str(file), f"the file cannot be opened ({error.strerror})") from error


def decode(source: bytes | Image.Image, name: str) -> tuple[Image.Image, int]:
    """The upright RGB picture, and the EXIF orientation (1 to 8) that it was stored in."""
    too_large = f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        image = Image.open(io.BytesIO(source), formats=FORMATS) if isinstance(source, bytes) else source
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImage(name, too_large)
        if not image.width * image.height:
            raise UnreadableImage(name, "the image has no pixels")
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        image.load()
        if orientation not in range(2, 9):
            return _to_rgb(image), 1
        return _to_rgb(ImageOps.exif_transpose(image)), int(orientation or 1)
    except Image.DecompressionBombError as error:
        raise UnreadableImage(name, too_large) from error
    except UnidentifiedImageError as error:
        reason = "the file is not a picture of a type that is read; convert it to JPEG or PNG"
        raise UnreadableImage(name, reason if source else "the file is empty") from error
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError, struct.error) as error:
        raise UnreadableImage(name, "the file is cut short or damaged") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale by the bit depth in use, as 12-bit sensors write 16-bit files. Pillow would clip at 255."""
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    values = values - min(values.min(), 0)
    peak = float(values.max())
    ranges = ([1] if image.mode == "F" else []) + [2**depth - 1 for depth in SENSOR_DEPTHS]
    white = next((top for top in ranges if peak <= top), peak)
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def content_hash(image: Image.Image) -> str:
    """A digest of the upright pixels: a copy with other metadata, or in a lossless format, is the same photo."""
    digest = hashlib.sha256(f"{image.width}x{image.height}".encode())
    digest.update(image.tobytes())
    return digest.hexdigest()


def photo_bytes(workspace: Path, photo: Photo) -> bytes:
    try:
        with (workspace / photo.file).open("rb") as stream:
            stream.seek(photo.offset)
            return stream.read(photo.length)
    except OSError as error:
        raise OwdError(
            f"{photo.file}, which holds {photo.name}, cannot be opened ({error.strerror}). "
            "Restore it with `dvc pull` or `dvc checkout`."
        ) from error


def open_photo(workspace: Path, photo: Photo) -> Image.Image:
    return decode(photo_bytes(workspace, photo), f"{photo.name} in {photo.file}")[0]


def is_image(file: Path) -> bool:
    return (suffix := file.suffix.lower()) in SUFFIXES or suffix in UNSUPPORTED_SUFFIXES


def find_images(folder: Path) -> list[Path]:
    return [file for file in find_files(folder) if is_image(file)]
