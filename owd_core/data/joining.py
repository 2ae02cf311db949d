"""Joining what several sources, or several files of one, say about the same photo."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import compress

import numpy as np

from owd_core.data.boxes import iou
from owd_core.data.left_out import LeftOut
from owd_core.data.records import Dataset, Sample
from owd_core.data.vocabulary import merge

SAME_OBJECT_IOU = 0.7


def join(datasets: Iterable[Dataset], left_out: LeftOut) -> Dataset:
    """One sample per photo. Give the datasets oldest first: a later one corrects an earlier one.

    For each class, the last source in which a photo is fully boxed has the only say. If there is no such
    source, the boxes are pooled.
    """
    samples: dict[str, Sample] = {}
    vocabularies = []
    for dataset in datasets:
        vocabularies.append(dataset.categories)
        for sample in dataset.samples:
            earlier = samples.get(sample.photo.sha)
            samples[sample.photo.sha] = _correct(earlier, sample, left_out) if earlier else sample
    return Dataset(tuple(samples[sha] for sha in sorted(samples)), merge(*vocabularies))


def pool(earlier: Sample, later: Sample) -> Sample:
    """One photo with the boxes and captions of both. Of two boxes on one object, the later stays."""
    first = _select(earlier, [not _repeats(earlier, row, later) for row in range(len(earlier.labels))])
    # Keep the shared set itself wherever it will do: a copy per photo would dwarf everything else.
    small, large = sorted((earlier.exhaustive, later.exhaustive), key=len)
    return replace(
        first,
        boxes=np.concatenate([first.boxes, later.boxes]),
        labels=first.labels + later.labels,
        crowd=first.crowd + later.crowd,
        areas=first.areas + later.areas,
        exhaustive=large if small <= large else _union(small, large),
        captions=tuple(dict.fromkeys(earlier.captions + later.captions)),
    )


@lru_cache(maxsize=256)
def _union(first: frozenset[str], second: frozenset[str]) -> frozenset[str]:
    return first | second


def _correct(earlier: Sample, later: Sample, left_out: LeftOut) -> Sample:
    # Crowd regions stay, as a correction in a format that has none cannot have meant to remove them.
    keep_earlier = [
        crowd or label not in later.exhaustive for label, crowd in zip(earlier.labels, earlier.crowd, strict=True)
    ]
    keep_later = [label in later.exhaustive or label not in earlier.exhaustive for label in later.labels]
    for sample, kept, winner in ((earlier, keep_earlier, later), (later, keep_later, earlier)):
        for row, keep in enumerate(kept):
            if not keep and not _repeats(sample, row, winner):
                reason = "box overruled by another source that boxes its class fully"
                left_out.add(reason, f"{sample.photo.name}: {sample.labels[row]}")
    return pool(_select(earlier, keep_earlier), _select(later, keep_later))


def _repeats(sample: Sample, row: int, other: Sample) -> bool:
    same_class = [index for index, label in enumerate(other.labels) if label == sample.labels[row]]
    return bool(same_class) and bool(iou(sample.boxes[row], other.boxes[same_class]).max() >= SAME_OBJECT_IOU)


def _select(sample: Sample, keep: list[bool]) -> Sample:
    if all(keep):
        return sample
    return replace(
        sample,
        boxes=sample.boxes[keep],
        labels=tuple(compress(sample.labels, keep)),
        crowd=tuple(compress(sample.crowd, keep)),
        areas=tuple(compress(sample.areas, keep)),
    )
