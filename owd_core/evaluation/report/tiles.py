"""The report's small pictures, and the drawn `val` photos that go beside it."""

import base64
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from owd_core.data.images import open_photo
from owd_core.data.records import Detections, Photo, PseudoLabel
from owd_core.drawing import Colour, draw, outline
from owd_core.evaluation.report.mistakes import Mistake

TILE = 224  # pixels, on the longer side
TILE_BUDGET, FEWEST_TILES, MOST_TILES = 360, 2, 5  # for the contact sheet: in all, and per class
PICTURES, PICTURE_SIDE = 8, 1280
TRUE, DETECTED, HEAT = (64, 224, 255), (255, 214, 0), (255, 48, 0)


def contact_sheet(labels: Sequence[PseudoLabel], order: Sequence[str]) -> dict[str, list[PseudoLabel]]:
    """Labels from the surest to the least sure, for as many classes of `order` as the budget allows."""
    by_class = defaultdict(list)
    for mined in sorted(labels, key=lambda mined: -mined.confidence):
        by_class[mined.label].append(mined)
    names = [name for name in order if name in by_class][: TILE_BUDGET // FEWEST_TILES]
    return {name: _spread(by_class[name], min(MOST_TILES, TILE_BUDGET // len(names))) for name in names}


def heat_tile(image: Image.Image, mined: PseudoLabel) -> Image.Image:
    """The whole photo, dimmed where the activation map is cold and tinted where it is hot."""
    scale = TILE / max(image.size)
    tile = _resized(image, scale)
    if mined.heat is not None:
        heat = Image.fromarray(mined.heat).resize(tile.size, Image.Resampling.BILINEAR)
        cold, hot = Image.new("RGB", tile.size), Image.new("RGB", tile.size, HEAT)
        tile = Image.composite(Image.blend(tile, hot, 0.45), Image.blend(tile, cold, 0.3), heat)
    outline(ImageDraw.Draw(tile), [edge * scale for edge in mined.box], DETECTED, 2)
    return tile


def mistake_tile(image: Image.Image, mistake: Mistake) -> Image.Image:
    """The boxes with some of their surroundings."""
    drawn: list[tuple[list[float] | None, Colour]] = [(mistake.true_box, TRUE), (mistake.detected_box, DETECTED)]
    corners = np.reshape([box for box, _ in drawn if box], (-1, 2))
    size = np.minimum(max(1.6 * np.ptp(corners, axis=0).max(), TILE / 2), image.size)
    start = ((corners.min(axis=0) + corners.max(axis=0) - size) / 2).clip(0, image.size - size)
    scale = TILE / size.max()
    tile = _resized(image.crop(tuple(np.r_[start, start + size])), scale)
    for box, colour in drawn:
        if box:
            outline(ImageDraw.Draw(tile), ((box - np.tile(start, 2)) * scale).tolist(), colour, 3)
    return tile


def data_uri(image: Image.Image) -> str:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=70, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(stream.getvalue()).decode()


def write_pictures(
    folder: Path, workspace: Path, photos: Sequence[Photo], detections: Mapping[str, Detections], threshold: float
) -> None:
    """The first photos by content hash: the same in every version, and not picked for looking good."""
    folder.mkdir()
    for photo in photos[:PICTURES]:
        image, found = open_photo(workspace, photo), detections.get(photo.sha, Detections())
        scale = min(1.0, PICTURE_SIDE / max(image.size))
        rows = np.flatnonzero(found.scores >= threshold)
        kept = Detections(found.boxes[rows] * scale, found.scores[rows], tuple(found.labels[i] for i in rows))
        draw(_resized(image, scale), kept).save(folder / f"{photo.sha[:12]}.jpg", quality=90)


def _spread(labels: list[PseudoLabel], count: int) -> list[PseudoLabel]:
    return [labels[index] for index in np.unique(np.linspace(0, len(labels) - 1, count).round().astype(int))]


def _resized(image: Image.Image, scale: float) -> Image.Image:
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
