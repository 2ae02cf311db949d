"""The built-in sample: scenes composed from freely licensed photographs that scikit-image ships.

Training and validation scenes share their cut-outs, so the sample is a demonstration, never evidence.
"""

import json
import random
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from owd_core.data.formats import coco
from owd_core.data.images import read_image
from owd_core.data.records import Category
from owd_core.data.sources import Source
from owd_core.data.vocabulary import category_ids

WIDTH, HEIGHT = 320, 240
SCENES = {"train": 48, "captions": 60, "val": 24}
CAPTION_ONLY = "cat"  # it appears in training scenes too, and never gets a box there
CATEGORIES = (
    Category("astronaut", ("spacewoman",)),
    Category("cat", ("kitten",)),
    Category("coin"),
    Category("cup", ("coffee cup",)),
    Category("rocket", ("space shuttle",)),
)
# fmt: off
OUTLINES = {  # the photograph, the cut-out's longer side in a scene, and its outline as x, y, x, y, ...
    "astronaut": ("astronaut.png", (95, 160), (
        226, 15, 280, 32, 303, 75, 292, 125, 262, 160, 262, 185, 300, 225, 345, 270, 362, 345, 310, 380,
        282, 430, 280, 500, 50, 500, 20, 430, 28, 320, 62, 255, 112, 205, 125, 165, 180, 147, 172, 115,
        153, 85, 165, 40)),
    "cat": ("chelsea.png", (80, 135), (
        60, 0, 395, 0, 375, 60, 362, 120, 350, 180, 320, 240, 290, 285, 230, 298, 130, 270, 60, 215, 25, 130,
        30, 50)),
    "coin": ("coins.png", (48, 76), (
        335, 16, 350, 20, 360, 29, 364, 43, 360, 58, 350, 68, 335, 72, 320, 68, 309, 58, 306, 43, 309, 29,
        320, 20)),
    "cup": ("coffee.png", (75, 130), (
        285, 17, 350, 28, 398, 65, 412, 98, 455, 145, 480, 215, 462, 295, 400, 360, 290, 389, 180, 360,
        105, 295, 76, 210, 105, 130, 172, 82, 185, 55, 225, 28)),
    "rocket": ("astronaut.png", (110, 170), (
        402, 0, 436, 0, 455, 50, 457, 200, 468, 245, 455, 275, 375, 275, 355, 245, 378, 195, 380, 100,
        395, 70)),
}
# fmt: on
BACKGROUNDS = {  # the photograph, and the colours that its shadows and highlights take
    "in front of a brick wall": ("brick.png", "#4a2f28", "#f0d5c0"),
    "on the grass": ("grass.png", "#23401c", "#c5e0a0"),
    "on gravel": ("gravel.png", "#3d4148", "#e4e1da"),
    "among the stars": ("hubble_deep_field.jpg", "#141c3a", "#ffffff"),
}
WORDINGS = ("{things} {place}.", "A picture of {things} {place}.", "There we see {things}, {place}.")

Placed = tuple[str, tuple[int, int, int, int]]


def compose(folder: Path) -> list[Source]:
    """Write the sample's images and its three COCO files. Every call writes the same."""
    cut_outs = {name: _cut_out(file, outline) for name, (file, _, outline) in OUTLINES.items()}
    backgrounds = {
        place: ImageOps.colorize(_photograph(file).convert("L"), dark, light)
        for place, (file, dark, light) in BACKGROUNDS.items()
    }
    (folder / "images").mkdir(parents=True, exist_ok=True)
    ids = category_ids(CATEGORIES)
    captioned: list[dict[str, object]] = []
    captions: list[dict[str, object]] = []
    for part, count in SCENES.items():
        images: list[dict[str, object]] = []
        boxes = []
        for number in range(count):
            name = f"{part}_{number:02}"
            rng = random.Random(name)
            place = rng.choice(list(backgrounds))
            first = CATEGORIES[number % len(CATEGORIES)].name  # so that every class is about as common
            names = [first, *rng.sample([other for other in OUTLINES if other != first], rng.randint(0, 2))]
            scene, placed = _scene(backgrounds[place], {name: cut_outs[name] for name in names}, rng)
            scene.save(folder / "images" / f"{name}.jpg", quality=90)
            image_id = len(captioned) + number + 1
            images.append({"id": image_id, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT})
            shown = [(label, box) for label, box in placed if part == "val" or label != CAPTION_ONLY]
            boxes += [coco.annotation_of(box, image_id, ids[label]) for label, box in shown]
            if part != "val":
                caption = _caption((label for label, _ in placed), place, rng)
                captions.append({"id": image_id, "image_id": image_id, "caption": caption})
        if part != "captions":
            coco.write_file(folder / f"{part}.json", images, boxes, CATEGORIES)
        if part != "val":
            captioned += images
    text = json.dumps({"images": captioned, "annotations": captions}, indent=1)
    (folder / "captions.json").write_text(text, encoding="utf-8")
    return [Source(role, folder / f"{role}.json") for role in ("train", "captions", "val")]


def _photograph(name: str) -> Image.Image:
    return read_image((resources.files("skimage") / "data" / name).read_bytes())


def _cut_out(file: str, outline: tuple[int, ...]) -> Image.Image:
    picture = _photograph(file)
    mask = Image.new("L", picture.size)
    ImageDraw.Draw(mask).polygon(outline, fill=255)
    picture.putalpha(mask.filter(ImageFilter.GaussianBlur(1.5)))
    return picture.crop(mask.getbbox())


def _scene(
    background: Image.Image, cut_outs: dict[str, Image.Image], rng: random.Random
) -> tuple[Image.Image, list[Placed]]:
    """A crop of the background with the cut-outs on it, apart. One that finds no room is left off."""
    zoom = rng.uniform(0.7, 1.5)
    x, y = rng.uniform(0, background.width - WIDTH * zoom), rng.uniform(0, background.height - HEIGHT * zoom)
    scene = background.resize((WIDTH, HEIGHT), box=(x, y, x + WIDTH * zoom, y + HEIGHT * zoom))
    placed: list[Placed] = []
    for name, cut_out in cut_outs.items():
        side = rng.randint(*OUTLINES[name][1])
        piece = ImageOps.contain(cut_out, (side, side))
        piece = ImageEnhance.Brightness(piece).enhance(rng.uniform(0.85, 1.15))
        piece = ImageOps.mirror(piece) if rng.random() < 0.5 else piece
        for _ in range(50):
            left, top = rng.randint(0, WIDTH - piece.width), rng.randint(0, HEIGHT - piece.height)
            right, bottom = left + piece.width, top + piece.height
            if all(left >= b[2] or right <= b[0] or top >= b[3] or bottom <= b[1] for _, b in placed):
                scene.paste(piece, (left, top), piece)
                placed.append((name, (left, top, right, bottom)))
                break
    return scene, placed


def _caption(names: Iterable[str], place: str, rng: random.Random) -> str:
    *others, last = (f"{'an' if name[0] in 'aeiou' else 'a'} {name}" for name in names)
    things = f"{', '.join(others)} and {last}" if others else last
    return rng.choice(WORDINGS).format(things=things, place=place).capitalize()
