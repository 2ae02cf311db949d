"""Scoring by the reference packages, `pycocotools` and `lvis`, for figures that will be published."""

import contextlib
import io
import json
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from owd_core.errors import OwdError
from owd_core.evaluation.columns import GroundTruth, Predictions

# Both packages crash on an empty list. A box with no area matches nothing, so every AP is still 0.
NOTHING = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 0, 0], "score": 0}


def accumulate(truth: GroundTruth, found: Predictions, header: dict[str, Any], federated: bool) -> dict[str, Any]:
    """The package's arrays of precision and recall, for detections that are already capped."""
    annotations = _records(
        id=np.arange(len(truth.label)) + 1,
        image_id=truth.image + 1,
        category_id=truth.label + 1,
        bbox=truth.xywh,
        area=truth.area,
        iscrowd=truth.crowd.astype(int),
    )
    results = _records(image_id=found.image + 1, category_id=found.label + 1, bbox=found.xywh, score=found.score)
    with tempfile.TemporaryDirectory() as scratch:
        truth_file, results_file = Path(scratch, "truth.json"), Path(scratch, "results.json")
        truth_file.write_text(json.dumps({"info": {}, **header, "annotations": annotations}), "utf-8")
        results_file.write_text(json.dumps(results or [NOTHING]), "utf-8")
        evaluation = (run_lvis if federated else run_pycocotools)(truth_file, results_file)
    return dict(evaluation.eval)


def run_pycocotools(truth: Path, results: Path) -> Any:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        known = COCO(str(truth))
        evaluation = COCOeval(known, known.loadRes(str(results)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation


def run_lvis(truth: Path, results: Path, per_image: int = -1) -> Any:
    try:
        import lvis
    except ModuleNotFoundError as error:
        raise OwdError(
            f"Official LVIS scoring needs the package {error.name}. Run `pip install --no-deps lvis==0.5.3`; "
            "with its dependencies it would replace OpenCV."
        ) from error
    known = lvis.LVIS(str(truth))
    evaluation = lvis.LVISEval(known, lvis.LVISResults(known, str(results), per_image), "bbox")
    with patch.object(np, "float", float, create=True):  # lvis 0.5.3 uses this alias, which NumPy has dropped
        evaluation.run()
    return evaluation


def _records(**columns: np.ndarray[Any, Any]) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
