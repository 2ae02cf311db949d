"""Class names: reading lists of them, joining them, and numbering them for the outside."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from owd_core.data.records import Category
from owd_core.data.text import read_json, read_table, read_text, read_yaml, tidy
from owd_core.errors import OwdError

MAX_CLASSES = 25_000
MAX_NAME_LENGTH = 200
NAME_COLUMNS = ("name", "class", "classname", "label", "category", "categoryname")
SYNONYM_COLUMNS = ("synonyms", "synonym", "aliases", "alias")
SEPARATOR = re.compile(r"[,;|\t](?![^()]*\))")  # not within brackets: "bat (flying, nocturnal)"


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


def read_names(file: Path) -> tuple[Category, ...]:
    """Lines of `name` or `name: synonym, synonym`; or the same as a table, JSON or YAML."""
    suffix = file.suffix.lower()
    if suffix in (".json", ".yaml", ".yml"):
        categories = _from_tree(read_json(file, object) if suffix == ".json" else read_yaml(file), file)
    elif suffix in (".csv", ".tsv"):
        categories = [_from_row(row, f"{file}, line {line},") for line, row in read_table(file, NAME_COLUMNS)]
    else:
        lines = (line.strip() for line in read_text(file).split("\n"))
        categories = [_from_line(line) for line in lines if line and not line.startswith("# ")]
    return merge(checked(categories, file))


def _from_line(line: str) -> Category:
    name, *rest = re.split(r":(?:\s|$)", line, maxsplit=1)
    if not rest:
        name, *rest = SEPARATOR.split(line, maxsplit=1)
    return Category(name, tuple(SEPARATOR.split(rest[0])) if rest else ())


def _from_row(row: list[tuple[str, str]], where: str) -> Category:
    name = next((cell for title in NAME_COLUMNS for key, cell in row if key == title), "")
    if not name:
        raise OwdError(f"{where} has no class name. Give it one, or delete the row.")
    return Category(name, tuple(w for key, cell in row if key in SYNONYM_COLUMNS for w in SEPARATOR.split(cell)))


def _from_tree(tree: Any, file: Path) -> list[Category]:
    """A list of names or of COCO categories, a map from name to synonyms, or one from number to name."""
    if isinstance(tree, dict):
        tree = tree.get("categories", tree.get("names", tree))
    if isinstance(tree, dict):
        numbered = all(key.isdecimal() and isinstance(value, str) for key, value in tree.items())
        tree = [
            {"name": value, "id": key} if numbered else {"name": key, "synonyms": value} for key, value in tree.items()
        ]
    categories = []
    for item in tree if isinstance(tree, list) else [None]:
        fields = item if isinstance(item, dict) else {"name": item}
        name, synonyms, number = fields.get("name"), fields.get("synonyms") or [], str(fields.get("id"))
        words = SEPARATOR.split(synonyms) if isinstance(synonyms, str) else synonyms
        if not (isinstance(name, str) and isinstance(words, list) and all(isinstance(w, str) for w in words)):
            raise OwdError(
                f"{file} holds {str(item or tree)[:60]!r} where a class was expected. "
                "Write a list of names, or a map from each name to a list of its synonyms."
            )
        frequency = fields.get("frequency") if fields.get("frequency") in ("r", "c", "f") else None
        categories.append(Category(name, tuple(words), int(number) if number.isdecimal() else None, frequency))
    return categories
