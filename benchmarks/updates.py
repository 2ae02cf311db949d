"""What a change costs, against the cold run that came before it.

    python -m benchmarks.updates DATA WORK [ROW]

It makes a row of docs/results.md under WORK, then adds the examples of one new class, then 1% more photos.
"""

import argparse
import json
import math
import shutil
from pathlib import Path

from benchmarks.accuracy import run_row
from benchmarks.commands import owd
from owd_core.data.images import find_images
from owd_core.data.tables import read_dataset

MORE = 0.01


def write_one_class(source: Path, file: Path) -> None:
    tree = json.loads(source.read_bytes())
    chosen = tree["annotations"][0]["category_id"]
    boxes = [box for box in tree["annotations"] if box["category_id"] == chosen]
    images = [image for image in tree["images"] if any(box["image_id"] == image["id"] for box in boxes)]
    categories = [category for category in tree["categories"] if category["id"] == chosen]
    file.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("row", nargs="?", default="aquarium", choices=["assisted", "aquarium"])
    args = parser.parse_args()
    data, workspace, more = args.data.resolve(), args.work / args.row, args.work / f"{args.row}-more"
    cold = run_row(args.row, data, args.work, [])
    more.mkdir()

    write_one_class(data / "coco/examples_novel.json", examples := args.work / f"{args.row}-examples.json")
    added = owd("-C", workspace, "add", "examples", examples, "--images", data / "coco/images")
    run = owd("-C", workspace, "run")
    seconds = added.seconds + run.seconds
    print(f"examples: {seconds:.0f} s, {seconds / cold.seconds:.1%} of the cold run; {run.stages}", flush=True)

    photos = sum(len(read_dataset(workspace / "out" / part).samples) for part in ("split", "ingest/val"))
    for file in find_images(data / "bccd")[: math.ceil(MORE * photos)]:
        shutil.copy(file, more)
    owd("-C", workspace, "add", "images", more)
    seconds = owd("-C", workspace, "run", "--until=embed").of("caption", "embed")
    print(f"more photos: {seconds:.0f} s, {seconds / cold.of('caption', 'embed'):.1%} of `caption` and `embed`")


if __name__ == "__main__":
    main()
