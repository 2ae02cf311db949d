"""Boxes and labels on a picture, legible at any size and in any script that an installed font covers."""

import colorsys
import logging
import zlib
from functools import cache, lru_cache
from pathlib import Path

import matplotlib
import numpy as np
import supervision as sv
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw

from owd_core.data.records import Detections

Colour = tuple[int, int, int]

BUNDLED_FONT = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
log = logging.getLogger(__name__)


def draw(image: Image.Image, detections: Detections) -> Image.Image:
    """A copy of the upright image with the detections on it, the best on top."""
    picture, order = image.convert("RGB"), np.argsort(detections.scores, kind="stable")
    if not len(order):
        return picture
    names = [detections.labels[index] for index in order]
    labels = [
        f"{' '.join(name.split())} {score:.2f}" for name, score in zip(names, detections.scores[order], strict=True)
    ]
    size = max(11, round((picture.width * picture.height) ** 0.5 / 40))
    pen, boxes = ImageDraw.Draw(picture), detections.boxes[order]
    for box, name in zip(boxes.tolist(), names, strict=True):
        outline(pen, box, colour_of(name), max(2, size // 6))
    palette = sv.ColorPalette([sv.Color(*colour_of(name)) for name in names])
    font = font_for("".join(sorted(set("".join(labels)))))
    annotator = sv.RichLabelAnnotator(
        palette, sv.ColorLookup.INDEX, sv.Color.BLACK, font, size, text_padding=size // 4, smart_position=True
    )
    return annotator.annotate(picture, sv.Detections(boxes), labels)


def outline(pen: ImageDraw.ImageDraw, box: list[float], colour: Colour, width: int) -> None:
    """A dark rim keeps the line visible on any background."""
    left, top, right, bottom = box
    pen.rectangle((left - 1, top - 1, right + 1, bottom + 1), outline="black", width=width + 2)
    pen.rectangle(box, outline=colour, width=width)


def colour_of(name: str) -> Colour:
    """The same in every picture, and always light enough for black text."""
    code = zlib.crc32(name.encode("utf-8", "replace"))
    red, green, blue = colorsys.hsv_to_rgb(code % 360 / 360, 0.4 + code // 360 % 3 / 10, 1)
    return round(red * 255), round(green * 255), round(blue * 255)


@lru_cache
def font_for(text: str) -> str:
    """The file of the first font that has every character, else of the one that lacks fewest."""
    needed = {ord(character) for character in text if not character.isspace()}
    if needed <= _characters(BUNDLED_FONT):
        return BUNDLED_FONT
    best = min(_installed_fonts(), key=lambda file: len(needed - _characters(file)))
    if not needed <= _characters(best):
        log.warning("No installed font can draw %r. Install one that can, such as Noto Sans.", text)
    return best


@cache
def _installed_fonts() -> list[str]:
    from matplotlib.font_manager import findSystemFonts  # slow to import

    # macOS's LastResort claims every character, and draws a placeholder for each.
    files = [file for file in findSystemFonts() if "LastResort" not in file]
    return [BUNDLED_FONT, *sorted(files, key=lambda file: ("Regular" not in file, file))]


@cache
def _characters(file: str) -> frozenset[int]:
    try:
        font = FT2Font(file)
    except (OSError, RuntimeError):
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())
