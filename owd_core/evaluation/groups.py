"""The groups of classes that AP is averaged over: by frequency, and base against novel."""

import difflib
import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from owd_core.data.names import read_names
from owd_core.data.records import Category, Dataset
from owd_core.data.text import tidy
from owd_core.data.vocabulary import spelling_key
from owd_core.errors import OwdError
from owd_core.evaluation.columns import Flags

FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}
KEY_ENDINGS = {
    "all": "",
    "rare": "r",
    "common": "c",
    "frequent": "f",
    "base": "_base",
    "novel": "_novel",
    "unseen": "_unseen",
}
"""What each group adds to a metric's key, as in `APr` and `AP50_novel`."""


def novel_names(novel: Sequence[str] | str | None, folder: Path = Path()) -> tuple[str, ...] | None:
    """Read `evaluate.novel`: a list, a file of names (relative to `folder`), or names between commas."""
    if not isinstance(novel, str):
        return None if novel is None else tuple(map(tidy, novel))
    if not os.path.isfile(folder / novel):  # noqa: PTH113 - Path.is_file raises on a long list of names
        return tuple(filter(None, map(tidy, novel.split(","))))
    return tuple(category.name for category in read_names(folder / novel))


def check_novel(novel: Collection[str], known: Collection[str]) -> None:
    keys = set(map(spelling_key, known))
    if unknown := [name for name in novel if spelling_key(name) not in keys]:
        nearest = difflib.get_close_matches(unknown[0], known, n=1)
        raise OwdError(
            f"params.yaml: evaluate.novel has {', '.join(map(repr, unknown[:10]))}, which is neither a class "
            "nor a file of names. "
            + (f"Did you mean {nearest[0]!r}?" if nearest else "Spell each class as your annotations do.")
        )


def frequency_groups(categories: Sequence[Category], images: Counter[str] | None = None) -> dict[str, Flags]:
    """A class's stated group, else LVIS's rule on its number of training `images`, where that is known."""

    def letter(category: Category) -> str | None:
        if category.frequency or images is None:
            return category.frequency
        return "r" if images[category.name] <= 10 else "c" if images[category.name] <= 100 else "f"

    letters = [letter(category) for category in categories]
    return {group: np.array([each == key for each in letters], bool) for key, group in FREQUENCIES.items()}


def class_groups(
    categories: Sequence[Category], training: Dataset | None, novel: Collection[str] | None
) -> dict[str, Flags]:
    """Which classes are in each group. Unless they are named, the novel ones have no training box.

    The unseen ones are not even named in the training data.
    """
    images = None
    if training is not None:
        images = Counter(name for sample in training.samples for name in set(sample.labels))
        if novel is None:
            novel = {category.name for category in categories if not images[category.name]}
    known = {category.name for category in (training.categories if training else categories)}
    names = [category.name for category in categories]
    respelt = set(map(spelling_key, set(novel or ()).difference(names)))
    is_novel = np.array([name in (novel or ()) or spelling_key(name) in respelt for name in names], bool)
    return {
        "all": np.ones(len(categories), bool),
        **frequency_groups(categories, images),
        "base": ~is_novel & (novel is not None),
        "novel": is_novel,
        "unseen": np.array([category.name not in known for category in categories], bool),
    }
