"""Class names: checking them, joining them, and numbering them for the outside."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from owd_core.data.records import Category, Dataset
from owd_core.data.text import tidy
from owd_core.errors import OwdError

MAX_CLASSES = 25_000
MAX_NAME_LENGTH = 200


def merge(*vocabularies: Iterable[Category]) -> tuple[Category, ...]:
    """Join categories by name, in order of first appearance. An id stays with the first name that claims it."""
    merged: dict[str, Category] = {}
    taken: set[int | None] = {None}
    for categories in vocabularies:
        for category in categories:
            first = merged.get(category.name) or Category(category.name)
            number = category.id if first.id is None and category.id not in taken else first.id
            taken.add(number)
            synonyms = dict.fromkeys(word for word in first.synonyms + category.synonyms if word != category.name)
            merged[category.name] = Category(
                category.name, tuple(synonyms), number, first.frequency or category.frequency
            )
    if len(merged) > MAX_CLASSES:
        raise OwdError(f"There are {len(merged):,} classes, over the limit of {MAX_CLASSES:,}. Use fewer.")
    return tuple(merged.values())


def category_ids(categories: Iterable[Category]) -> dict[str, int]:
    """An id for every class: the user's own where it has one, else the next above all of theirs."""
    merged = merge(categories)
    last = max((category.id for category in merged if category.id is not None), default=0)
    spare = iter(range(last + 1, last + 1 + len(merged)))
    return {category.name: next(spare) if category.id is None else category.id for category in merged}


def phrase(name: str) -> str:
    """What a text model should read: `bat_(animal)` is "bat (animal)"."""
    return tidy(name.replace("_", " ")) or name


def checked(categories: Sequence[Category], file: Path) -> list[Category]:
    """A file's categories with their spelling tidied, one for one."""
    if len(categories) > MAX_CLASSES:
        raise OwdError(f"{file} has {len(categories):,} classes, over the limit of {MAX_CLASSES:,}. Use fewer.")
    for category in categories:
        if not 0 < len(tidy(category.name)) <= MAX_NAME_LENGTH:
            raise OwdError(
                f"{file} has a class named {category.name[:60]!r}. Give it a name of 1 to {MAX_NAME_LENGTH} characters."
            )
        if category.id is not None and abs(category.id) >= 2**62:
            raise OwdError(f"{file} gives {category.name!r} the id {category.id}. Use one below 2^62.")
    return [
        replace(category, name=tidy(category.name), synonyms=tuple(filter(None, map(tidy, category.synonyms))))
        for category in categories
    ]


def spelling_key(name: str) -> str:
    """What `Hard_Hat`, `hard-hat` and `hard hat` have in common."""
    return re.sub(r"(?<=\w)[\s_-]+(?=[\w(])", " ", tidy(name)).casefold()


def respellings(categories: Sequence[Category], earlier: Iterable[Sequence[Category]]) -> dict[str, str]:
    """The names that an earlier source spells another way, with its spelling. A source that lists both means two."""
    first: dict[str, str] = {}
    distinct: set[str] = set()
    for vocabulary in (*earlier, categories):
        counts = Counter(spelling_key(category.name) for category in vocabulary)
        distinct.update(category.name for category in vocabulary if counts[spelling_key(category.name)] > 1)
        for category in vocabulary:
            first.setdefault(spelling_key(category.name), category.name)
    names = {category.name: first[spelling_key(category.name)] for category in categories}
    return {name: spelling for name, spelling in names.items() if name != spelling and name not in distinct}


def respelt(dataset: Dataset, spellings: Mapping[str, str]) -> Dataset:
    def spell(name: str) -> str:
        return spellings.get(name, name)

    sets = {names: frozenset(map(spell, names)) for names in {sample.exhaustive for sample in dataset.samples}}
    samples = (replace(s, labels=tuple(map(spell, s.labels)), exhaustive=sets[s.exhaustive]) for s in dataset.samples)
    return Dataset(tuple(samples), merge(replace(each, name=spell(each.name)) for each in dataset.categories))
