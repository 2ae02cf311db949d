"""From the names that a user asks for to the classes that a network scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from owd_core.data.mentions import Mentions
from owd_core.data.records import Category
from owd_core.data.vocabulary import MAX_CLASSES, phrase
from owd_core.detection.network import Classes
from owd_core.errors import OwdError


@dataclass(frozen=True)
class Query:
    """The classes that were asked for, followed by negative classes, so that a cat is not the best dog in view."""

    names: tuple[str, ...]  # those asked for
    classes: Classes
    rows: Tensor  # of each class in the model's vocabulary; one past its end for a new name


class QueryBuilder:
    related = 0.35  # a class whose word is this near to a new name does not compete with it: "dog" and "puppy"

    def __init__(
        self, categories: Sequence[Category], words: Tensor, embed: Callable[[list[str]], Tensor], competitive: bool
    ) -> None:
        """`words` [c, e] are the vectors of `categories`, and `embed` gives those of other phrases."""
        self.names, self.words, self.embed = [category.name for category in categories], words, embed
        self.competitive, self._mentions = competitive, Mentions(categories)
        self._rows = {name: row for row, name in enumerate(self.names)}
        self._new_words: dict[str, Tensor] = {}

    def __call__(self, names: Sequence[str]) -> Query:
        """A name that the model knows, as a synonym or a plural too, gets that class's word and memory."""
        names = tuple(dict.fromkeys(names))
        if len(names) > MAX_CLASSES:
            raise OwdError(f"{len(names):,} classes were asked for, over the limit of {MAX_CLASSES:,}.")
        asked: dict[int | str, str] = {}
        for name in names:
            row = self._rows.get(name, self._mentions.label(name))
            asked.setdefault(name if row is None else row, name)
        known = self.words
        words = [self._word(key) if isinstance(key, str) else known[key] for key in asked]
        negative = torch.full((len(known),), self.competitive, device=known.device)
        for key, word in zip(asked, words, strict=True):
            negative[known @ word > self.related if isinstance(key, str) else key] = False
        negatives = torch.nonzero(negative)[:, 0].tolist()
        keys = [*asked, *negatives]
        rows = torch.tensor([len(known) if isinstance(key, str) else key for key in keys], device=known.device).long()
        classes = Classes(
            tuple(phrase(key if isinstance(key, str) else self.names[key]) for key in keys),
            torch.cat([*(word[None] for word in words), known[negatives]]),
        )
        return Query(tuple(asked.values()), classes, rows)

    def _word(self, name: str) -> Tensor:
        if name not in self._new_words:
            if len(self._new_words) > MAX_CLASSES:
                self._new_words.clear()
            self._new_words[name] = self.embed([phrase(name)])[0]
        return self._new_words[name]
