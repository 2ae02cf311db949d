"""The `evaluate` stage's inputs, written by hand."""

import json

import numpy as np
from PIL import Image

from owd_core.data.records import Category, Dataset, Photo, PseudoLabel, Sample
from owd_core.data.tables import write_dataset, write_detections, write_pseudo_labels
from owd_core.stages import evaluate
from owd_core.stages.context import Context

NAMES = ["<script>alert(1)</script>", '"><img src=x onerror=1>', "安全帽", "nuts & bolts", "../x", "{{ 1+1 }}"]
CAPTION = '</figcaption><!--title--><script>a caption\'s "quote"</script>'
PHOTO = Photo("t", "<b>name.png", 360, 360, "photo.png")
BOXED = Sample(PHOTO, np.float32([[0, 0, 9, 9]]), (NAMES[2],), (False,), (81.0,))
MINED = [
    PseudoLabel("t", NAMES[0], (10, 10, 20, 20), 0.8, CAPTION, np.eye(4, dtype=np.uint8) * 255),
    PseudoLabel("t", NAMES[3], (100, 100, 190, 190), 0.7, source="teacher"),
]


def evaluated(root, params, val, detections, examples=Dataset(), out="evaluate"):  # noqa: B008
    """Run the stage, and return its output folder."""
    Image.new("RGB", (360, 360), "grey").save(root / "photo.png")
    context = Context(root, params, root / out)
    training = Dataset((BOXED,), tuple(map(Category, NAMES)))
    for folder, dataset in {"ingest/val": val, "ingest/examples": examples, "split": training}.items():
        context.output_of(folder).mkdir(parents=True, exist_ok=True)
        write_dataset(context.output_of(folder), dataset)
    predict, mine = context.output_of("predict"), context.output_of("mine")
    for folder in predict, mine, context.out:
        folder.mkdir(exist_ok=True)
    write_detections(predict / "detector.parquet", detections.items() if val.samples else ())
    write_detections(predict / "no_memory.parquet", ())
    (predict / "metrics.json").write_text('{"threshold": 0.5}', "utf-8")
    write_pseudo_labels(mine / "labels.parquet", MINED)
    (mine / "metrics.json").write_text('{"precision": null}', "utf-8")
    (mine / "classes.json").write_text(json.dumps({"unfound": [NAMES[4]]}), "utf-8")
    evaluate.run(context)
    return context.out
