"""LVIS evaluation from files to metrics, against the `lvis` package: `python -m benchmarks.evaluate`.

The data is synthetic, in LVIS's proportions: 1,203 classes with a long tail, about 12 boxes and 10 known
absent classes per image, and 300 detections per image. Each side runs once, with its imports already done.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import lvis  # noqa: F401 - imported before the clock starts
import numpy as np

from owd_core.evaluation.files import evaluate_files
from owd_core.evaluation.official import run_lvis

CLASSES, PER_IMAGE = 1203, 300


def write_files(truth: Path, results: Path, count: int) -> None:
    random = np.random.default_rng(0)
    popularity = 1 / np.arange(1, CLASSES + 1)
    popularity /= popularity.sum()
    images, annotations, detections = [], [], []
    for image in range(1, count + 1):
        present = random.choice(CLASSES, 4, p=popularity) + 1
        labels = random.choice(present, 12)
        boxes = np.c_[random.uniform(0, 400, (12, 2)), random.uniform(10, 200, (12, 2))].round(2)
        absent = set(random.integers(1, CLASSES + 1, 10).tolist()) - set(labels.tolist())
        partial = labels[:1].tolist() if random.random() < 0.25 else []
        images.append({"id": image, "neg_category_ids": sorted(absent), "not_exhaustive_category_ids": partial})
        for label, box in zip(labels.tolist(), boxes.tolist(), strict=True):
            place = {"image_id": image, "category_id": label, "bbox": box}
            annotations.append({"id": len(annotations) + 1, "area": box[2] * box[3], **place})

        near, error = random.integers(12, size=PER_IMAGE), random.uniform(0.01, 0.25, (PER_IMAGE, 1))
        found = np.abs(boxes[near] + random.normal(0, error, (PER_IMAGE, 4)) * np.tile(boxes[near, 2:], 2))
        guesses = random.choice(CLASSES, PER_IMAGE, p=popularity) + 1
        named = np.where(random.random(PER_IMAGE) < 0.25, labels[near], guesses)
        scores = random.random(PER_IMAGE) * (1 - 3 * error[:, 0])
        detections += [
            {"image_id": image, "category_id": label, "bbox": box, "score": round(score, 4)}
            for label, box, score in zip(named.tolist(), found.round(2).tolist(), scores.tolist(), strict=True)
        ]
    categories = [
        {"id": k, "name": f"class {k}", "frequency": "f" if k <= 405 else "c" if k <= 866 else "r"}
        for k in range(1, CLASSES + 1)
    ]
    truth.write_text(json.dumps({"images": images, "categories": categories, "annotations": annotations}))
    results.write_text(json.dumps(detections))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000)
    count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as scratch:
        truth, results = Path(scratch, "truth.json"), Path(scratch, "results.json")
        write_files(truth, results, count)
        start = time.perf_counter()
        ours = evaluate_files(truth, results, "lvis")
        middle = time.perf_counter()
        theirs = run_lvis(truth, results, PER_IMAGE).results
        end = time.perf_counter()
    gap = max(abs((-1 if ours[key] is None else ours[key]) - value) for key, value in theirs.items())
    print(f"{count * PER_IMAGE:,} detections: owd {middle - start:.2f} s, lvis {end - middle:.2f} s")
    print(f"{(end - middle) / (middle - start):.1f}x; AP {ours['AP']:.4f}, largest difference {gap:.1e}")
    if gap > 1e-6:
        raise SystemExit("The two disagree.")


if __name__ == "__main__":
    main()
