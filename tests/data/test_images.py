import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from owd_core.data.images import content_hash, find_images, open_photo, read_image
from owd_core.errors import OwdError

RAMP = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (48, 1))
COLOUR = Image.fromarray(np.dstack([RAMP, RAMP[:, ::-1], RAMP // 2]))
GREY = Image.fromarray(RAMP).convert("RGB")
STORED_AS = {  # what a camera does to the upright picture, for each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def encoded(image, format, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def marked():
    """60x40, black, with a white object at xyxy 40, 4, 56, 12."""
    image = Image.new("RGB", (60, 40))
    image.paste("white", (40, 4, 56, 12))
    return image


@pytest.mark.parametrize(
    ("image", "format", "twin"),
    [
        (COLOUR.convert("CMYK"), "JPEG", COLOUR),
        (COLOUR.convert("CMYK"), "TIFF", COLOUR),
        (COLOUR.quantize(64), "PNG", COLOUR),
        (COLOUR.convert("RGBA"), "PNG", COLOUR),
        (COLOUR, "WEBP", COLOUR),
        (GREY.convert("LA"), "PNG", GREY),
        (GREY.convert("L"), "JPEG", GREY),
        (Image.fromarray(RAMP.astype(np.uint16) * 257), "PNG", GREY),
        (Image.fromarray(RAMP.astype(np.uint16) * 64), "PNG", Image.fromarray(RAMP // 4).convert("RGB")),
        (Image.fromarray(RAMP.astype(np.uint16) * 16), "TIFF", GREY),
        (Image.fromarray(RAMP.astype(np.float32) / 255), "TIFF", GREY),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "PNG", Image.new("RGB", (4, 4), "white")),
    ],
)
def test_every_mode_gives_its_rgb_twin(image, format, twin):
    found = read_image(encoded(image, format))
    assert found.mode == "RGB"
    assert np.abs(np.asarray(found, int) - np.asarray(twin, int)).mean() < 3


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_orientation_is_applied_exactly_once(orientation, format):
    data = encoded(marked().transpose(STORED_AS[orientation]), format, orientation)
    for source in (data, Image.open(io.BytesIO(data)), read_image(data)):
        assert content_hash(read_image(source)) == content_hash(marked())


@pytest.mark.parametrize("frame", ["upright", "stored"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_land_on_the_object_in_a_rotated_jpeg(desk, orientation, frame):
    stored = marked().transpose(STORED_AS[orientation])
    desk.write("a.JPG", encoded(stored, "JPEG", orientation))
    seen = stored if frame == "stored" else marked()
    left, top, right, bottom = seen.getbbox()
    boxes = {"a.JPG": [("thing", [left, top, right - left, bottom - top])]}
    (sample,) = desk.add("train", desk.coco("a.json", boxes, width=seen.width, height=seen.height)).samples
    assert sample.boxes.tolist() == [[40, 4, 56, 12]]
    assert np.asarray(open_photo(desk.workspace, sample.photo))[4:12, 40:56].min() > 200


def test_a_size_that_fits_neither_way_is_named(desk):
    desk.image("swapped.jpg", (30, 40))
    box = [("thing", [1, 1, 5, 5])]
    desk.add("train", desk.coco("a.json", {"good.jpg": box, "swapped.jpg": box}, width=40, height=30))
    assert desk.left_out() == {"image whose size is not the declared one": ["swapped.jpg: declared 40x30, found 30x40"]}


def test_bad_files_are_listed_and_clutter_is_ignored(desk):
    whole = desk.image("good.JPG", (200, 200)).read_bytes()
    desk.write("half.jpg", whole[: len(whole) // 2])
    desk.write("empty.png", b"")
    desk.write("page.jpg", "<html>")
    for clutter in (".DS_Store", "._good.JPG", "__MACOSX/good.jpg", "notes.txt"):
        desk.write(clutter, b"\0\5")
    assert [sample.photo.name for sample in desk.add("images", desk.files).samples] == ["good.JPG"]
    reasons = {names[0]: reason for reason, names in desk.left_out().items()}
    assert reasons.keys() == {"half.jpg", "empty.png", "page.jpg"}
    assert "cut short" in reasons["half.jpg"] and "empty" in reasons["empty.png"]
    with pytest.raises(OwdError, match=r"(?s)3 of the 4 images.*max_bad_share.*half\.jpg"):
        desk.ingest("images")


def test_a_few_bad_files_do_not_stop_the_run(desk):
    for number in range(5):
        desk.image(f"{number}.jpg")
    desk.write("empty.jpg", b"")
    desk.add("images", desk.files)
    assert len(desk.ingest("images").samples) == 5
    assert list(desk.left_out("ingest/images").values()) == [["empty.jpg"]]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_200, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    data = bytearray(encoded(GREY, "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(OwdError, match="170 megapixels"):
        read_image(bytes(data))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(OwdError, match=r"gone\.jpg cannot be read: there is no such file"):
        read_image(tmp_path / "gone.jpg")


def test_folders_are_walked_through_links_but_not_into_loops_or_workspaces(desk, tmp_path):
    desk.image("a/deep/0.jpg")
    desk.image("../elsewhere/1.png")
    desk.image("nested/out/val.jpg")
    desk.write("nested/dvc.yaml", "")
    (desk.files / "nested" / ".owd").mkdir()
    (desk.files / "a" / "loop").symlink_to(desk.files)
    (desk.files / "b").symlink_to(tmp_path / "elsewhere")
    assert find_images(desk.files) == [desk.files / "a/deep/0.jpg", desk.files / "b/1.png"]


def test_a_phone_photo_in_heic_comes_out_upright():
    """The file is 64x32, red on the left and blue on the right, and marked as needing a quarter turn."""
    image = read_image(Path(__file__).with_name("turned.heic"))
    assert image.size == (32, 64)
    assert [np.argmax(image.getpixel((16, y))) for y in (8, 56)] == [0, 2]


def test_a_tool_that_ignores_exif_does_so_for_half_turns_too(desk):
    for name, orientation in ("quarter.jpg", 6), ("half.jpg", 3):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.open(desk.image(name)).save(desk.files / name, exif=exif)
    boxes = {name: [("cat", [0, 0, 10, 5])] for name in ("quarter.jpg", "half.jpg")}
    dataset = desk.add("train", desk.coco("a.json", boxes, width=40, height=30))
    assert desk.boxes(dataset) == {"quarter.jpg": [("cat", [25, 0, 30, 10])], "half.jpg": [("cat", [30, 25, 40, 30])]}
