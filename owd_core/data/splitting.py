"""What training may not learn from: the photos of `val` and their copies, and the held-back slice."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from owd_core.cache import Cache
from owd_core.code import code_digest
from owd_core.data.duplicates import DuplicateIndex, Thumbnail
from owd_core.data.images import open_photo
from owd_core.data.left_out import LeftOut
from owd_core.data.records import Dataset, Photo, Sample
from owd_core.data.tables import read_hashes

MIN_BOXED_PHOTOS = 10
DECODERS, BATCH = 8, 256
SAME_PHOTO, COPY = "photo that is also in val", "resized, recompressed or brightened copy of a val photo"
CLOSE_FRAME = "photo much like one in val, such as a frame of the same clip"


def without_val(dataset: Dataset, workspace: Path, hashes: Path, left_out: LeftOut) -> Dataset:
    """The dataset less the photos of `val` and their copies, given the file of `val`'s hashes and thumbnails."""
    if not (val := read_hashes(hashes)):
        return dataset
    left_out.add(SAME_PHOTO, *sorted(sample.photo.name for sample in dataset.samples if sample.photo.sha in val))
    others = [sample for sample in dataset.samples if sample.photo.sha not in val]
    index = DuplicateIndex(list(val.values()))
    verdicts = list(map(index.look_up, thumbnails(workspace, [sample.photo for sample in others])))
    judged = list(zip(others, verdicts, strict=True))
    left_out.add(COPY, *sorted(sample.photo.name for sample, verdict in judged if verdict == "copy"))
    left_out.note(CLOSE_FRAME, *sorted(sample.photo.name for sample, verdict in judged if verdict == "similar"))
    return replace(dataset, samples=tuple(sample for sample, verdict in judged if verdict != "copy"))


def thumbnails(workspace: Path, photos: Sequence[Photo]) -> Iterator[Thumbnail]:
    """Each photo's thumbnail, by way of the cache."""
    cache = Cache(workspace).namespace("thumbnails", code_digest(__name__, "_thumbnail"))
    with ThreadPoolExecutor(DECODERS) as pool:
        for start in range(0, len(photos), BATCH):
            batch = photos[start : start + BATCH]
            stored = {photo.sha: cache.get(photo.sha) for photo in batch}
            missing = {photo.sha: pool.submit(_thumbnail, workspace, photo) for photo in batch if not stored[photo.sha]}
            for photo in batch:
                if not (arrays := stored[photo.sha]):
                    cache.put(photo.sha, arrays := missing[photo.sha].result())
                yield Thumbnail(arrays["pixels"], min(photo.width, photo.height))


def _thumbnail(workspace: Path, photo: Photo) -> dict[str, np.ndarray]:
    return {"pixels": Thumbnail.of(open_photo(workspace, photo)).pixels}


def hold_back(dataset: Dataset, share: float) -> Dataset:
    """Mark the boxed photos whose hash falls in the lowest `share` of its range.

    A photo's hash is its own, so the slice stays put as photos are added. The two exceptions protect scarce
    labels: a handful of photos is all kept for learning, as is at least half of each class's photos.
    """
    classes = [_boxed_classes(sample) for sample in dataset.samples]
    if sum(map(bool, classes)) < MIN_BOXED_PHOTOS:
        return dataset
    totals = Counter(name for names in classes for name in names)
    spare = Counter({name: total // 2 for name, total in totals.items()})
    samples = []
    for sample, names in zip(dataset.samples, classes, strict=True):
        if names and int(sample.photo.sha[:8], 16) < share * 16**8 and all(spare[name] for name in names):
            spare.subtract(names)
            sample = replace(sample, held_back=True)
        samples.append(sample)
    return replace(dataset, samples=tuple(samples))


def _boxed_classes(sample: Sample) -> tuple[str, ...]:
    return tuple({label for label, crowd in zip(sample.labels, sample.crowd, strict=True) if not crowd})
