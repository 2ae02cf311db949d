"""The records that pass between stages, on disk."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from owd_core.data.duplicates import SIDE, Thumbnail
from owd_core.data.parquet import FLOATS, STRINGS, VERSION, check_version, read_rows, write_rows
from owd_core.data.records import Category, Dataset, Detections, Photo, PseudoLabel, Sample, Scene

CATEGORIES = {"name": pa.string(), "synonyms": STRINGS, "id": pa.int64(), "frequency": pa.string()}
CLASS_SETS = {"names": STRINGS}
SAMPLES = {
    "sha": pa.string(),
    "name": pa.string(),
    "width": pa.int32(),
    "height": pa.int32(),
    "file": pa.string(),
    "offset": pa.int64(),
    "length": pa.int64(),
    "id": pa.string(),  # as JSON, which keeps 7 and "7" apart
    "boxes": FLOATS,
    "labels": STRINGS,
    "crowd": pa.list_(pa.bool_()),
    "areas": pa.list_(pa.float64()),
    "exhaustive": pa.int32(),  # a row of class_sets.parquet: most photos share theirs with many others
    "captions": STRINGS,
    "held_back": pa.bool_(),
}
DETECTIONS = {"sha": pa.string(), "boxes": FLOATS, "scores": FLOATS, "labels": STRINGS}
SCENES = {"sha": pa.string(), "label": pa.string(), "caption": pa.string(), "names": STRINGS}
PSEUDO_LABELS = {
    "sha": pa.string(),
    "label": pa.string(),
    "box": pa.list_(pa.float64()),
    "confidence": pa.float64(),
    "caption": pa.string(),
    "heat": pa.binary(),
    "heat_shape": pa.list_(pa.int32()),
    "source": pa.string(),  # since format 2
}


def write_dataset(folder: Path, dataset: Dataset) -> None:
    sets: dict[frozenset[str], int] = {}

    def row(sample: Sample) -> tuple[object, ...]:
        photo = sample.photo
        return (
            *(photo.sha, photo.name, photo.width, photo.height, photo.file, photo.offset, photo.length),
            json.dumps(photo.id),
            *(np.asarray(sample.boxes, np.float32).ravel(), sample.labels, sample.crowd, sample.areas),
            sets.setdefault(sample.exhaustive, len(sets)),
            *(sample.captions, sample.held_back),
        )

    write_rows(folder / "samples.parquet", SAMPLES, map(row, dataset.samples))
    write_rows(folder / "class_sets.parquet", CLASS_SETS, ((sorted(names),) for names in sets))
    categories = (
        (category.name, category.synonyms, category.id, category.frequency) for category in dataset.categories
    )
    write_rows(folder / "terms.parquet", CATEGORIES, categories)


def read_dataset(folder: Path) -> Dataset:
    sets = [frozenset(names) for (names,) in read_rows(folder / "class_sets.parquet", CLASS_SETS)]
    samples = []
    for row in read_rows(folder / "samples.parquet", SAMPLES):
        sha, name, width, height, file, offset, length, image_id = row[:8]
        boxes, labels, crowd, areas, exhaustive, captions, held_back = row[8:]
        photo = Photo(sha, name, width, height, file, offset, length, json.loads(image_id))
        boxed = (boxes.reshape(-1, 4), labels, tuple(crowd), tuple(areas))
        samples.append(Sample(photo, *boxed, sets[exhaustive], captions, held_back))
    return Dataset(tuple(samples), read_categories(folder))


def read_categories(folder: Path) -> tuple[Category, ...]:
    """A dataset's vocabulary alone."""
    return tuple(Category(*row) for row in read_rows(folder / "terms.parquet", CATEGORIES))


def write_detections(file: Path, detections: Iterable[tuple[str, Detections]]) -> None:
    rows = (
        (sha, np.asarray(found.boxes, np.float32).ravel(), np.asarray(found.scores, np.float32), found.labels)
        for sha, found in detections
    )
    write_rows(file, DETECTIONS, rows)


def read_detections(file: Path) -> dict[str, Detections]:
    return {
        sha: Detections(boxes.reshape(-1, 4), scores, labels)
        for sha, boxes, scores, labels in read_rows(file, DETECTIONS)
    }


def write_pseudo_labels(file: Path, labels: Iterable[PseudoLabel]) -> None:
    def row(label: PseudoLabel) -> tuple[object, ...]:
        heat = (None, None) if label.heat is None else (label.heat.astype(np.uint8).tobytes(), label.heat.shape)
        box = [float(edge) for edge in label.box]
        return label.sha, label.label, box, float(label.confidence), label.caption, *heat, label.source

    write_rows(file, PSEUDO_LABELS, map(row, labels))


def read_pseudo_labels(file: Path) -> list[PseudoLabel]:
    labels = []
    for sha, label, box, confidence, caption, pixels, shape, source in read_rows(file, PSEUDO_LABELS):
        heat = None if pixels is None else np.frombuffer(pixels, np.uint8).reshape(shape)
        labels.append(PseudoLabel(sha, label, tuple(box), confidence, caption, heat, source or "caption"))
    return labels


def write_scenes(file: Path, scenes: Mapping[str, Scene]) -> None:
    rows = ((sha, scene.label, scene.caption, scene.names) for sha, scene in sorted(scenes.items()))
    write_rows(file, SCENES, rows)


def read_scenes(file: Path) -> dict[str, Scene]:
    return {sha: Scene(*fields) for sha, *fields in read_rows(file, SCENES)}


def write_hashes(file: Path, thumbnails: Mapping[str, Thumbnail]) -> None:
    """A line per photo, with all that is needed to know it and its copies: no name, box or class."""
    lines = (
        f"{sha} {side} {b64encode(pixels.tobytes()).decode()}\n" for sha, (pixels, side) in sorted(thumbnails.items())
    )
    file.write_bytes("".join([f"version {VERSION}\n", *lines]).encode())


def read_hashes(file: Path) -> dict[str, Thumbnail]:
    (_, version), *rows = map(str.split, file.read_text(encoding="ascii").splitlines())
    check_version(file, int(version))
    return {
        sha: Thumbnail(np.frombuffer(b64decode(pixels), np.uint8).reshape(SIDE, SIDE, 3), int(side))
        for sha, side, pixels in rows
    }
