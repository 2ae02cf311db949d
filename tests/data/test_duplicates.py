import io

import pytest
from PIL import Image, ImageEnhance
from skimage import data

from owd_core.data.duplicates import DuplicateIndex, Thumbnail, compare
from owd_core.data.images import find_images, read_image
from owd_core.errors import OwdError

BOX = [2, 3, 10, 20]
PHOTO = Image.fromarray(data.coffee())


def recompressed(image, quality=30):
    image.save(stream := io.BytesIO(), "JPEG", quality=quality)
    return read_image(stream.getvalue())


def frame(x, y):
    """A fixed camera's view, with something a twentieth of its width at this place."""
    image = PHOTO.copy()
    image.paste("blue", (x, y, x + 30, y + 30))
    return image


EDITS = {
    "resized": lambda image: image.resize((image.width // 3, image.height // 3)),
    "stretched": lambda image: recompressed(image.resize((416, 416))),
    "recompressed": recompressed,
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
}


@pytest.fixture(scope="module")
def fixed_camera():
    return DuplicateIndex([Thumbnail.of(frame(x, y)) for x in range(0, 560, 40) for y in range(0, 200, 40)])


@pytest.mark.parametrize("edit", EDITS)
def test_a_copy_is_found_among_the_frames_of_a_fixed_camera(fixed_camera, edit):
    assert fixed_camera.look_up(Thumbnail.of(EDITS[edit](frame(280, 120)))) == "copy"


def test_another_frame_is_only_similar_and_another_photo_is_neither(fixed_camera):
    assert fixed_camera.look_up(Thumbnail.of(frame(300, 330))) == "similar"
    assert fixed_camera.look_up(Thumbnail.of(Image.fromarray(data.chelsea()))) is None


def test_blank_photos_match_nothing():
    black, white = (Thumbnail.of(Image.new("RGB", (50, 50), colour)) for colour in ("black", "white"))
    assert DuplicateIndex([black]).look_up(white) is None


def test_the_split_drops_copies_and_lists_close_frames(desk):
    photos = {"v": frame(0, 0), "close": frame(300, 330)} | {name: edit(frame(0, 0)) for name, edit in EDITS.items()}
    for name, image in photos.items():
        image.save(desk.files / f"{name}.bmp")
    desk.add("val", desk.coco("v.json", {"v.bmp": [("cat", BOX)]}))
    desk.add("train", desk.coco("t.json", {f"{name}.bmp": [("cat", BOX)] for name in ("close", *EDITS)}))
    for _ in "computed", "cached":
        assert list(desk.boxes(desk.split())) == ["close.bmp"]
    assert list(desk.left_out("split").values()) == [sorted(f"{name}.bmp" for name in EDITS)]
    assert (desk.workspace / ".owd/close_to_val.txt").read_text() == "close.bmp\n"


def test_a_val_that_swallows_most_of_train_stops_the_run(desk):
    desk.add("train", desk.coco("t.json", {f"{name}.jpg": [("cat", BOX)] for name in "abc"}))
    desk.add("val", desk.coco("v.json", {f"{name}.jpg": [("cat", BOX)] for name in "ab"}))
    with pytest.raises(OwdError, match="2 of the 3 photos of train are also in val"):
        desk.split()


def test_a_microscope_field_taken_again_is_no_copy(real_data):
    first, second = (
        Thumbnail.of(read_image(file))
        for file in find_images(real_data / "bccd")
        if file.stem[-5:] in ("00037", "00038")
    )
    assert compare(first, second) == "similar"
