from dataclasses import astuple

import numpy as np
import pytest

from owd_core.data import parquet, tables
from owd_core.data.records import Category, Dataset, Detections, Photo, PseudoLabel, Sample, Scene
from owd_core.errors import OwdError


def many(count, exhaustive):
    return tuple(
        Sample(
            Photo(f"{n:064x}", f"{n}.jpg", 4, 3, "shard", n, 9, [None, n, str(n)][n % 3]),
            np.full((n % 3, 4), n + 0.5, np.float32),
            *(("安全帽", "x")[: n % 3], (True, False)[: n % 3], (0.1, 2.0)[: n % 3]),
            exhaustive,
            ("a caption",) * (n % 2),
            n % 5 == 0,
        )
        for n in range(count)
    )


@pytest.mark.parametrize("count", [0, 1, 7])
def test_datasets_come_back_equal_across_batches(tmp_path, monkeypatch, count):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 3)
    dataset = Dataset(many(count, frozenset("xy")), (Category("x", ("y",), 0, "r"), Category("安全帽")))
    tables.write_dataset(tmp_path, dataset)
    np.testing.assert_equal(astuple(tables.read_dataset(tmp_path)), astuple(dataset))


def test_a_large_class_set_is_held_once(tmp_path):
    tables.write_dataset(tmp_path, Dataset(many(500, frozenset(f"class {n}" for n in range(1203)))))
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 40_000
    assert len({id(sample.exhaustive) for sample in tables.read_dataset(tmp_path).samples}) == 1


def test_stage_outputs_come_back_equal(tmp_path):
    file = tmp_path / "table.parquet"
    found = {"a": Detections(), "b": Detections(np.float32([[1, 2, 3, 4]]), np.float32([0.5]), ("x",))}
    tables.write_detections(file, found.items())
    np.testing.assert_equal(*([astuple(d[sha]) for sha in "ab"] for d in (tables.read_detections(file), found)))
    label = PseudoLabel("a", "x", (0.1, 2, 3, 4), 0.3, "an x", np.arange(6, dtype=np.uint8).reshape(2, 3))
    labels = [label, PseudoLabel("b", "y", (1, 2, 3, 4), 0.5, source="teacher")]
    tables.write_pseudo_labels(file, labels)
    np.testing.assert_equal(*([*map(astuple, each)] for each in (tables.read_pseudo_labels(file), labels)))
    scenes = {"a": Scene(), "b": Scene("kitchen", "a pot", ("pot",))}
    tables.write_scenes(file, scenes)
    assert tables.read_scenes(file) == scenes


def test_pseudo_labels_of_format_1_came_from_captions(tmp_path, monkeypatch):
    columns = {name: kind for name, kind in tables.PSEUDO_LABELS.items() if name != "source"}
    with monkeypatch.context() as patch:
        patch.setattr(parquet, "VERSION", 1)
        parquet.write_rows(tmp_path / "old", columns, [("a", "x", [1, 2, 3, 4], 0.5, "an x", b"\7", [1, 1])])
    (label,) = tables.read_pseudo_labels(tmp_path / "old")
    assert (label.source, label.caption, label.heat.tolist()) == ("caption", "an x", [[7]])


def test_a_newer_or_damaged_file_is_refused(tmp_path, monkeypatch):
    file = tmp_path / "scenes.parquet"
    with monkeypatch.context() as patch:
        patch.setattr(parquet, "VERSION", 3)
        tables.write_scenes(file, {})
    with pytest.raises(OwdError, match=r"format 3.*Upgrade"):
        tables.read_scenes(file)
    file.write_bytes(b"PAR1")
    with pytest.raises(OwdError, match="damaged"):
        tables.read_scenes(file)
