"""Time and peak memory from an LVIS-shaped annotation file to the training split.

    python -m benchmarks.ingest [--images 100000]

The file is generated, with LVIS's 1,203 classes, 13 boxes an image, polygon masks and federated lists.
Its images are 64x48 noise, so the figures leave out the cost of decoding real photos.
"""

import argparse
import json
import random
import shutil
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.timing import alone
from owd_core.data.sources import Source, snapshot
from owd_core.stages.__main__ import run_stage

CLASSES = 1203
BOXES_PER_IMAGE = 13
MASK_POINTS = 50
WIDTH, HEIGHT = 64, 48
OTHER_ROLES = ("val", "captions", "images", "vocabulary")


def generate(folder: Path, count: int) -> Path:
    rng = random.Random(0)
    classes = range(1, CLASSES + 1)
    categories = [{"id": n, "name": f"class_{n}", "frequency": "rcf"[n % 3]} for n in classes]
    mask = json.dumps([[round(rng.uniform(100, 400), 2) for _ in range(2 * MASK_POINTS)]])
    (folder / "images").mkdir(parents=True)
    images = []
    with (file := folder / "lvis.json").open("w", encoding="utf-8") as stream:
        stream.write('{"annotations": [')
        for number in range(count):
            name = f"{number:012}.jpg"
            Image.frombytes("L", (WIDTH, HEIGHT), rng.randbytes(WIDTH * HEIGHT)).save(folder / "images" / name)
            drawn = rng.sample(classes, 12)
            present, absent = drawn[:4], drawn[4:]
            image = {"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT}
            images.append(image | {"neg_category_ids": absent, "not_exhaustive_category_ids": present[:1]})
            for row in range(number * BOXES_PER_IMAGE, (number + 1) * BOXES_PER_IMAGE):
                bbox = [round(rng.uniform(1, HEIGHT / 2), 2) for _ in range(4)]
                stream.write(
                    f'{"," if row else ""}{{"id": {row}, "image_id": {number}, "bbox": {bbox}, "area": 99.5, '
                    f'"category_id": {rng.choice(present)}, "segmentation": {mask}}}'
                )
        stream.write(f'], "images": {json.dumps(images)}, "categories": {json.dumps(categories)}}}')
    return file


def add(file: Path, workspace: Path) -> None:
    summary = snapshot(Source("train", file), workspace)
    assert summary.boxes == summary.images * BOXES_PER_IMAGE and not summary.left_out.reasons


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=100_000)
    count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Path(scratch) / "workspace"
        workspace.mkdir()
        shutil.copy(Path(__file__).parents[1] / "params.yaml", workspace)
        file = generate(Path(scratch) / "lvis", count)
        for role in OTHER_ROLES:
            run_stage(workspace, "ingest", role)
        print(f"{count:,} images, {count * BOXES_PER_IMAGE:,} boxes, {file.stat().st_size / 1e6:,.0f} MB")
        steps = {
            "add": (add, file, workspace),
            "ingest": (run_stage, workspace, "ingest", "train"),
            "split": (run_stage, workspace, "split"),
        }
        for name, step in steps.items():
            seconds, megabytes = alone(*step)
            print(f"{name:<7}{seconds:7.1f} s{megabytes:7,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
