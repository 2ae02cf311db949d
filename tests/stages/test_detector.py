import json
import shutil

import numpy as np
import pytest

from owd_core import Detector, OwdError
from owd_core.data.images import open_photo
from owd_core.data.tables import read_dataset, read_detections


@pytest.fixture(scope="module")
def detector(finished):
    return Detector.load(finished.root / "out/package")


@pytest.fixture(scope="module")
def cat(finished):
    sample = next(sample for sample in read_dataset(finished.root / "out/ingest/val").samples if "cat" in sample.labels)
    return sample, open_photo(finished.root, sample.photo)


def test_it_finds_what_the_pipeline_scored(finished, detector, cat):
    sample, image = cat
    (found,) = detector.detect(image)
    scored = read_detections(finished.root / "out/predict/detector.parquet")[sample.photo.sha]
    assert "cat" in found.labels
    assert found.labels == scored.labels[: len(found.labels)]
    assert np.allclose(found.boxes, scored.boxes[: len(found.labels)], atol=0.5)


def test_classes_may_be_synonyms_or_names_that_training_never_saw(detector, cat):
    sample, image = cat
    x0, y0, x1, y1 = sample.boxes[sample.labels.index("cat")]
    for name in ("Kittens", "tabby feline"):
        (found,) = detector.detect([image], classes=[name, "安全帽"], threshold=0)
        x, y = found.boxes[found.labels.index(name)].reshape(2, 2).mean(0)
        assert x0 < x < x1 and y0 < y < y1


def test_open_ended_names_come_from_the_captioner(detector, cat):
    (found,) = detector.detect([cat[1]], open_ended=True, threshold=0)
    assert set(found.labels) - {category.name for category in detector.config.categories}


def test_bad_requests_and_newer_formats_are_refused(finished, detector, cat, tmp_path):
    with pytest.raises(OwdError, match="at least one class"):
        detector.detect([cat[1]], classes=[])
    with pytest.raises(OwdError, match="not both"):
        detector.detect([cat[1]], classes=["cat"], open_ended=True)
    manifest = shutil.copytree(finished.root / "out/package", tmp_path / "model") / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"format": 99}))
    with pytest.raises(OwdError, match="format 99"):
        Detector.load(manifest.parent)
