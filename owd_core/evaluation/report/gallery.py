"""What each class has to show, and the part of it that fits in the page."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from owd_core.data.records import Dataset, Photo, PseudoLabel
from owd_core.evaluation.report.advice import WORST
from owd_core.evaluation.report.mistakes import Box, Mistake, Mistakes

MOST = {"misses": 3, "pseudo_labels": 5, "given": 2, "false_alarms": 3}  # pictures per class
COST = {"misses": 1, "pseudo_labels": 4, "given": 1, "false_alarms": 1}  # in crops; a whole photo weighs about three
BUDGET = 2400  # crops in the page


@dataclass(frozen=True, slots=True)
class GivenBox:
    """A box of the user's own, from `examples` or `train`."""

    sha: str
    label: str
    box: Box
    role: str


Subject = TypeVar("Subject", Mistake, PseudoLabel, GivenBox)


@dataclass(frozen=True)
class Gallery:
    misses: list[Mistake]  # those that fill most of their photo first
    pseudo_labels: list[PseudoLabel]  # surest first
    given: list[GivenBox]  # examples first
    false_alarms: list[Mistake]  # most confident first


def galleries(
    names: Sequence[str],
    mistakes: Mistakes,
    pseudo_labels: Iterable[PseudoLabel],
    given: Mapping[str, Dataset],
    photos: Mapping[str, Photo],
) -> dict[str, Gallery]:
    """All that there is of each class, in the order of `names`. `given` has the user's datasets by role."""

    def share_of_photo(miss: Mistake) -> float:
        left, top, right, bottom = miss.true_box or (0, 0, 0, 0)
        return (right - left) * (bottom - top) / (photos[miss.sha].width * photos[miss.sha].height)

    misses = _by_class(sorted(mistakes.misses, key=share_of_photo, reverse=True))
    alarms = _by_class(sorted(mistakes.false_alarms, key=lambda alarm: -(alarm.score or 0)))
    mined = _by_class(sorted(pseudo_labels, key=lambda label: -label.confidence))
    boxes = _by_class(
        GivenBox(sample.photo.sha, name, tuple(box), role)
        for role, dataset in given.items()
        for sample in dataset.samples
        for box, name, crowd in zip(sample.boxes.tolist(), sample.labels, sample.crowd, strict=True)
        if not crowd
    )
    return {name: Gallery(misses[name], mined[name], boxes[name], alarms[name]) for name in names}


def within_budget(whole: Mapping[str, Gallery]) -> dict[str, Gallery]:
    """The first classes get all their pictures. The others then take one each in turn, while the budget lasts."""
    requests = []
    for rank, (name, gallery) in enumerate(whole.items()):
        wanted = [(index, kind) for kind, most in MOST.items() for index in range(len(vars(gallery)[kind][:most]))]
        wanted.sort(key=lambda request: request[0] / MOST[request[1]])
        requests += [(turn if rank >= WORST else -1, rank, name, kind) for turn, (_, kind) in enumerate(wanted)]
    granted: Counter[tuple[str, str]] = Counter()
    left = BUDGET
    for *_, name, kind in sorted(requests):
        if COST[kind] <= left:
            granted[name, kind] += 1
            left -= COST[kind]
    return {
        name: Gallery(
            _varied(gallery.misses, granted[name, "misses"]),
            _spread(gallery.pseudo_labels, granted[name, "pseudo_labels"]),
            _varied(gallery.given, granted[name, "given"]),
            _varied(gallery.false_alarms, granted[name, "false_alarms"]),
        )
        for name, gallery in whole.items()
    }


def _by_class(subjects: Iterable[Subject]) -> defaultdict[str, list[Subject]]:
    by_class = defaultdict(list)
    for subject in subjects:
        by_class[subject.label].append(subject)
    return by_class


def _varied(subjects: Sequence[Subject], count: int) -> list[Subject]:
    """The first ones, one per photo."""
    first: dict[str, Subject] = {}
    for subject in subjects:
        first.setdefault(subject.sha, subject)
    return list(first.values())[:count]


def _spread(labels: Sequence[PseudoLabel], count: int) -> list[PseudoLabel]:
    """The middle one of each of `count` equal parts, so that they stand for the whole."""
    return [labels[int(index)] for index in (np.arange(count) + 0.5) * len(labels) / max(count, 1)]
