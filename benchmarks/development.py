"""The development split, on which defaults are chosen. It shares no photo with any `val`.

    python -m benchmarks.development DATA OUT

OUT gets the layout of DATA, so `benchmarks.accuracy OUT WORK` runs each row on it. `development.json` lists the
split: a third of COCO's boxed photos become `val`, and a third of its base classes lose their training boxes and
become the novel ones. LVIS's training photos are halved. Aquarium and BCCD are scored on their `test` splits.
"""

import argparse
import hashlib
import json
from collections import Counter
from pathlib import Path

SPLIT = Path(__file__).with_suffix(".json")


def choose(boxed: dict) -> dict[str, list]:
    """Photos by a hash of their id; classes evenly from common to rare, less the commonest."""
    ids = sorted((image["id"] for image in boxed["images"]), key=lambda id: hashlib.sha256(str(id).encode()).digest())
    names = {category["id"]: category["name"] for category in boxed["categories"]}
    ranked = Counter(names[box["category_id"]] for box in boxed["annotations"]).most_common()
    return {"novel": sorted(name for name, _ in ranked[1::3]), "val": sorted(ids[: len(ids) // 3])}


def subset(document: dict, photos: set[int], hidden: set[int] = frozenset()) -> dict:
    boxes = [box for box in document["annotations"] if box["image_id"] in photos]
    return document | {
        "images": [image for image in document["images"] if image["id"] in photos],
        "annotations": [box for box in boxes if box.get("category_id") not in hidden],
    }


def write(data: Path, out: Path) -> None:
    def read(name: str) -> dict:
        return json.loads((data / name).read_bytes())

    boxed, captions, lvis = read("coco/boxed_base.json"), read("coco/captions.json"), read("lvis/train.json")
    split = choose(boxed)
    SPLIT.write_text(json.dumps(split) + "\n")
    val = set(split["val"])
    training = {image["id"] for image in captions["images"]} - val
    hidden = {category["id"] for category in boxed["categories"] if category["name"] in split["novel"]}
    known = {box["category_id"] for box in boxed["annotations"]}
    files = {
        "coco/boxed_base.json": subset(boxed, training, hidden),
        "coco/captions.json": subset(captions, training),
        "coco/val.json": subset(boxed, val) | {"categories": [c for c in boxed["categories"] if c["id"] in known]},
        "lvis/train.json": subset(lvis, {image["id"] for image in lvis["images"][::2]}),
        "lvis/val.json": subset(lvis, {image["id"] for image in lvis["images"][1::2]}),
    }
    # These LVIS labels list no absent classes, so each photo gets a few that it has no box of, as LVIS's own do.
    present = sorted({box["category_id"] for box in files["lvis/val.json"]["annotations"]})
    for number, image in enumerate(files["lvis/val.json"]["images"]):
        own = {box["category_id"] for box in lvis["annotations"] if box["image_id"] == image["id"]}
        image["neg_category_ids"] = [label for label in present[number % 16 :: 16] if label not in own]
    for name, document in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(json.dumps(document))
    (out / "coco/novel.txt").write_text("\n".join(split["novel"]) + "\n")
    (out / "val_split.txt").write_text("test\n")
    for name in ("coco/images", "aquarium", "bccd"):
        if not (out / name).exists():
            (out / name).symlink_to((data / name).resolve())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    write(**vars(parser.parse_args()))
