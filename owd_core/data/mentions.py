"""Which classes a caption names, and where."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from owd_core.data.compounds import COORDINATOR_REACH, names_another_thing
from owd_core.data.records import Category
from owd_core.data.vocabulary import phrase

# Chinese and Japanese put no space between words, so each of their characters is a token.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0300-\u036f])+|[,;:!?]")
_IRREGULAR = {
    "person": "people", "child": "children", "mouse": "mice", "goose": "geese", "foot": "feet",
    "tooth": "teeth", "ox": "oxen", "cactus": "cacti", "fungus": "fungi", "die": "dice",
}  # fmt: skip
_ENDINGS = (
    ("man$", "men"), ("(?<=[^aeiou])y$", "ies"), ("(?<=[lar])f$|(?<=i)fe$", "ves"),
    ("(?<=[sxzo])$|(?<=[cs]h)$", "es"), ("(?<!s)$", "s"),
)  # fmt: skip


@dataclass(frozen=True)
class Token:
    """A word of a caption, or the words of one mention."""

    text: str
    span: tuple[int, int]  # characters in the caption
    label: int | None  # the class that it names


def plurals(word: str) -> set[str]:
    forms = {re.sub(ending, plural, word, count=1) for ending, plural in _ENDINGS}
    return (forms | {_IRREGULAR.get(word, word)}) - {word}


def _fold(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold()


def _words(text: str) -> tuple[str, ...]:
    return tuple(_fold(word) for word in _TOKEN.findall(text))


class Mentions:
    """Whole words only, longest match first: "hot dog" names no dog, and "carpet" no car.

    Nor does a name count within a longer one that is not a class, such as "car wheel".
    """

    def __init__(self, categories: Sequence[Category]) -> None:
        self._labels: dict[tuple[str, ...], int] = {}
        names = [(label, _words(phrase(category.name))) for label, category in enumerate(categories)]
        others = [
            (label, _words(text))
            for label, category in enumerate(categories)
            for text in (*category.synonyms, re.sub(r"\(.*?\)", "", category.name))
        ]
        # A class's own name goes before another's synonym, and both before a plural or a closed compound.
        for forms in (names, others, [*self._variants(names)], [*self._variants(others)]):
            claims: dict[tuple[str, ...], set[int]] = {}
            for label, words in forms:
                claims.setdefault(words, set()).add(label)
            for words, labels in claims.items():
                # "bat" could be either of two classes: it names neither, rather than the wrong one.
                self._labels.setdefault(words, labels.pop() if len(labels) == 1 else -1)
        self._plurals = {form for _, words in (*names, *others) for word in words[-1:] for form in plurals(word)}
        self._longest = max(map(len, self._labels), default=1)

    @staticmethod
    def _variants(forms: list[tuple[int, tuple[str, ...]]]) -> Iterator[tuple[int, tuple[str, ...]]]:
        for label, words in forms:
            for last in (*words[-1:], *(plurals(words[-1]) if words else ())):
                yield label, (*words[:-1], last)
                yield label, ("".join(words[:-1]) + last,)  # "hotdog"

    def label(self, name: str) -> int | None:
        """The class that the whole of `name` stands for."""
        label = self._labels.get(_words(name), -1)
        return label if label >= 0 else None

    def read(self, caption: str) -> list[Token]:
        matches = list(_TOKEN.finditer(caption))
        words = [_fold(match.group()) for match in matches]
        tokens, start = [], 0
        while start < len(words):
            ends = range(min(len(words), start + self._longest), start, -1)
            end = next((end for end in ends if tuple(words[start:end]) in self._labels), start + 1)
            label = self._labels.get(tuple(words[start:end]), -1)
            if label >= 0 and self._in_longer_name(caption, matches, words, start, end):
                label = -1
            if words[start][0].isalnum():
                span = matches[start].start(), matches[end - 1].end()
                tokens.append(Token(" ".join(words[start:end]), span, label if label >= 0 else None))
            start = end
        return tokens

    def _in_longer_name(
        self, caption: str, matches: Sequence[re.Match[str]], words: Sequence[str], start: int, end: int
    ) -> bool:
        def adjoins(index: int) -> bool:
            gap = caption[matches[index - 1].end() : matches[index].start()]
            return words[index - 1].isalnum() and words[index].isalnum() and gap in (" ", "-", "_")

        first = start
        while first > max(0, start - COORDINATOR_REACH) and adjoins(first):
            first -= 1
        plural = words[end - 1] in self._plurals  # which does not modify what follows: "dogs play"
        last = end + (end < len(words) and not plural and adjoins(end))
        return names_another_thing(words[first:last], start - first, end - first)
