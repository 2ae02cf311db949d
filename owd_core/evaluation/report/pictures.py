"""The report's small pictures, and the drawn `val` photos that go beside it. The page draws its own boxes."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from owd_core.data.images import open_photo
from owd_core.data.records import Detections, Photo
from owd_core.drawing import draw
from owd_core.evaluation.report.mistakes import Box

CROP, WHOLE, HEAT = 224, 400, 200  # most pixels on the longer side
MARGIN, SMALLEST_CROP = 1.6, 48  # a crop's side: as a multiple of its boxes', and in pixels of the photo
QUALITY, SMALL_QUALITY = 50, 90  # a small crop is shown enlarged, and so would its artefacts be
HOT = (255, 0, 200)
DRAWN_PHOTOS, DRAWN_SIDE = 8, 1280


@dataclass(frozen=True)
class Panel:
    """A part of a photo as a data URI, with its place in the photo's own pixels."""

    uri: str
    x: int
    y: int
    width: int
    height: int


def crop(image: Image.Image, boxes: Sequence[Box | None]) -> Panel:
    """The boxes with some of their surroundings, square where the photo allows."""
    corners = np.reshape([box for box in boxes if box], (-1, 2))
    size = np.minimum(round(max(MARGIN * np.ptp(corners, axis=0).max(), SMALLEST_CROP)), image.size)
    start = ((corners.min(axis=0) + corners.max(axis=0) - size) / 2).clip(0, image.size - size).round()
    x, y, width, height = map(int, (*start, *size))
    return Panel(_uri(_fitted(image.crop((x, y, x + width, y + height)), CROP)), x, y, width, height)


def whole(image: Image.Image) -> Panel:
    return Panel(_uri(_fitted(image, WHOLE)), 0, 0, *image.size)


def heat_map(image: Image.Image, heat: np.ndarray) -> Panel:
    """The photo in grey, so that all colour is the activation map's."""
    grey = _fitted(image, HEAT).convert("L").convert("RGB")
    hot = Image.blend(grey, Image.new("RGB", grey.size, HOT), 0.7)
    opacity = Image.fromarray(heat).resize(grey.size, Image.Resampling.BILINEAR)
    return Panel(_uri(Image.composite(hot, grey, opacity)), 0, 0, *image.size)


def write_pictures(
    folder: Path, workspace: Path, photos: Sequence[Photo], detections: Mapping[str, Detections], threshold: float
) -> None:
    """The first photos by content hash: the same in every version, and not picked for looking good."""
    folder.mkdir()
    for photo in photos[:DRAWN_PHOTOS]:
        image, found = _fitted(open_photo(workspace, photo), DRAWN_SIDE), detections.get(photo.sha, Detections())
        scale, rows = image.width / photo.width, np.flatnonzero(found.scores >= threshold)
        kept = Detections(found.boxes[rows] * scale, found.scores[rows], tuple(found.labels[i] for i in rows))
        draw(image, kept).save(folder / f"{photo.sha[:12]}.jpg", quality=90)


def _fitted(image: Image.Image, side: int) -> Image.Image:
    scale = min(1, side / max(image.size))
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)


def _uri(image: Image.Image) -> str:
    stream = io.BytesIO()
    image.save(stream, "WEBP", quality=QUALITY if max(image.size) > CROP / 2 else SMALL_QUALITY, method=2)
    return "data:image/webp;base64," + base64.b64encode(stream.getvalue()).decode()
