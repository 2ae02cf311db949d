"""Reading a list of class names: typed a line each, or saved as a table, JSON or YAML."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from owd_core.data.delimited import find_header, read_table
from owd_core.data.records import Category
from owd_core.data.text import read_json, read_lines, read_text, read_yaml
from owd_core.data.vocabulary import checked, merge
from owd_core.errors import OwdError

NAME_COLUMNS = ("name", "class", "classname", "displayname", "label", "labelname", "category", "categoryname")
LIST_KEYS = ("categories", "names", "classes", "labels", "class_names", "vocabulary", "id2label")
SYNONYM_COLUMNS = ("synonyms", "synonym", "aliases", "alias")
SEPARATOR = re.compile(r"[,;|\t](?![^()]*\))")  # not within brackets: "bat (flying, nocturnal)"
NUMBERED = re.compile(r"(\d+)(\s*[:,;\t](?!\d)\s*|[.)]\s+|\s+)(\S.*)")


def read_names(file: Path) -> tuple[Category, ...]:
    suffix = file.suffix.lower()
    if suffix in (".json", ".yaml", ".yml"):
        categories = _from_tree(read_json(file, object) if suffix == ".json" else read_yaml(file), file)
    else:
        categories = _from_table(file) if suffix in (".csv", ".tsv") else _from_lines(read_lines(file))
    return merge(checked(categories, file))


def unnumbered(lines: Sequence[str]) -> dict[int, str]:
    """Lines by the numbers that they all start with, as in `0: person`; else by their place, from 0."""
    matches = [match for line in lines if (match := NUMBERED.fullmatch(line))]
    numbers = [int(match[1]) for match in matches]
    counting = len(numbers) > 1 and numbers in (list(range(len(lines))), list(range(1, len(lines) + 1)))
    marked = all(match[2].strip(" ") for match in matches)  # "30 speed limit" and "7 up" are names
    distinct = len(set(numbers)) == len({match[3] for match in matches}) == len(lines)  # unlike "1 euro", "2 euro"
    if distinct and (counting or marked):
        return {number: match[3] for number, match in zip(numbers, matches, strict=True)}
    return dict(enumerate(lines))


def _from_lines(lines: Sequence[str]) -> list[Category]:
    """Lines of `name` or `name: synonym, synonym`. A single line of `a, b, c` is three classes."""
    lines = [re.sub(r"^[-*•]\s+", "", line) for line in lines if not line.startswith("# ")]
    if len(lines) > 1 and lines[0].lower() in [f"{key}:" for key in LIST_KEYS]:
        lines = lines[1:]
    if len(lines) == 1 and not re.search(r":(\s|$)", lines[0]):
        lines = [name.strip() for name in SEPARATOR.split(lines[0]) if name.strip()]
    categories, texts = [], unnumbered(lines)
    for (number, text), line in zip(texts.items(), lines, strict=True):
        name, *rest = re.split(r":(?:\s|$)", text, maxsplit=1)
        if not rest:
            name, *rest = SEPARATOR.split(text, maxsplit=1)
        categories.append(Category(name, tuple(SEPARATOR.split("".join(rest))), None if text == line else number))
    return categories


def _from_table(file: Path) -> list[Category]:
    text = read_text(file)
    titles = NAME_COLUMNS if find_header(text, NAME_COLUMNS, SYNONYM_COLUMNS) else (*NAME_COLUMNS, *LIST_KEYS)
    header, lines = find_header(text, titles), text.split("\n")
    # Among other names in a single column, `label` is a class and not a title.
    if header and (sum(map(bool, header.keys)) > 1 or header.line == 1 or not lines[header.line - 2].strip(' ,;\t"')):
        return [_from_row(row, titles, f"{file}, line {line},") for line, row in read_table(file, titles)]
    rows = [[cell for cell in row if cell.strip(" ;\t")] for row in csv.reader(read_lines(file), skipinitialspace=True)]
    if '"' in text and len(rows) > 1:
        return [Category(name, tuple(rest)) for name, *rest in filter(None, rows)]
    return _from_lines([",".join(row) for row in rows if row])


def _from_row(row: list[tuple[str, str]], titles: Sequence[str], where: str) -> Category:
    name = next((cell for title in titles for key, cell in row if key == title), "")
    if not name:
        raise OwdError(f"{where} has no class name. Give it one, or delete the row.")
    return Category(name, tuple(w for key, cell in row if key in SYNONYM_COLUMNS for w in SEPARATOR.split(cell)))


def _from_tree(tree: Any, file: Path) -> list[Category]:
    """A list of names or of COCO categories, a map from name to synonyms, or one from number to name."""
    if isinstance(tree, dict):
        lists = (value for name in LIST_KEYS for key, value in tree.items() if key.lower() == name)
        tree = next((value for value in lists if isinstance(value, list | dict)), tree)
    if isinstance(tree, dict):
        numbered = all(key.isdecimal() and isinstance(value, str) for key, value in tree.items())
        tree = [
            {"name": value, "id": key} if numbered else {"name": key, "synonyms": value} for key, value in tree.items()
        ]
    categories = []
    for item in tree if isinstance(tree, list) else [None]:
        fields = item if isinstance(item, dict) else {"name": item}
        if len(fields) == 1 and "name" not in fields:  # `- hard hat: [helmet]`
            fields = dict(zip(("name", "synonyms"), *fields.items(), strict=True))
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
