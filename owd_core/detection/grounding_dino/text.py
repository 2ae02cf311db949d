"""A vocabulary as the texts that a grounding detector reads: `[CLS] cat . hot dog . [SEP]`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from owd_core.errors import OwdError
from owd_core.pretrained import runtime


@dataclass(frozen=True)
class Chunk:
    """As many classes as fit in one text."""

    ids: Tensor  # [t]
    owners: Tensor  # [t] the class that each token spells; -1 for a separator
    labels: Tensor  # [k] the classes

    def shares(self, labels: Tensor) -> Tensor:
        """[n, t], which averages over the tokens of each of `labels` [n]."""
        own = (labels[:, None] == self.owners).float()
        return own / own.sum(1, keepdim=True)


class Chunker:
    """Joins token ids rather than strings, so no token's class has to be guessed afterwards."""

    def __init__(self, tokenizer: Any, separators: Iterable[int], max_tokens: int) -> None:
        self.tokenizer = tokenizer
        self.separators = frozenset(separators)
        self.room = max_tokens - 2
        self.stop: int = tokenizer.convert_tokens_to_ids(".")
        self.spell = lru_cache(maxsize=1 << 17)(self._spell)

    def __call__(self, phrases: Sequence[str], labels: Iterable[int]) -> Iterator[Chunk]:
        ids: list[int] = []
        owners: list[int] = []
        for label in labels:
            tokens = self.spell(phrases[label])
            if len(ids) + len(tokens) + 1 > self.room:
                yield self._chunk(ids, owners)
                ids, owners = [], []
            ids += [*tokens, self.stop]
            owners += [label] * len(tokens) + [-1]
        if ids:
            yield self._chunk(ids, owners)

    def _spell(self, phrase: str) -> list[int]:
        ids = self.tokenizer.encode(phrase, add_special_tokens=False, split_special_tokens=True)
        # To the model, the full stop in "St. Bernard" would start another class.
        tokens = [token for token in ids if token not in self.separators]
        if len(tokens) >= self.room:
            raise OwdError(
                f"The class name {phrase[:40]!r}... is {len(tokens)} tokens long, and the detector reads "
                f"at most {self.room - 1}. Shorten it."
            )
        return tokens or [self.tokenizer.unk_token_id]

    def _chunk(self, ids: list[int], owners: list[int]) -> Chunk:
        text = [self.tokenizer.cls_token_id, *ids, self.tokenizer.sep_token_id]
        parts = text, [-1, *owners, -1], sorted(set(owners) - {-1})
        return Chunk(*(torch.tensor(part, device=runtime.device()) for part in parts))
