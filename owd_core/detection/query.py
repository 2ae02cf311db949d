"""From the names that a user asks for to the classes that a network scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from owd_core.alignment.v2l import V2L
from owd_core.data.records import Category
from owd_core.data.vocabulary import MAX_CLASSES, phrase
from owd_core.detection.classes import ClassVectors
from owd_core.detection.label_mapping import LabelMapper
from owd_core.detection.settings import Supervision
from owd_core.errors import OwdError
from owd_core.features.extractor import ImageFeatures
from owd_core.features.teaching import ZeroShotClassifier, embed_boxes
from owd_core.pretrained.loading import Pretrained, ZeroShotSettings
from owd_core.pretrained.runtime import upload


@dataclass(frozen=True)
class Query:
    """The classes that were asked for, followed by negative classes, so that a cat is not the best dog in view."""

    names: tuple[str, ...]  # those asked for
    phrases: tuple[str, ...]  # [c] of all
    vectors: ClassVectors
    rows: Tensor  # [c] of each class in the model's vocabulary; one past its end for a new name
    zero_shot: ZeroShotClassifier | None  # the teacher's classifier of them


class QueryBuilder:
    def __init__(
        self,
        categories: Sequence[Category],
        zero_shot: ZeroShotSettings,
        vectors: ClassVectors,
        models: Pretrained,
        v2l: V2L | None,
        negatives: bool,
    ) -> None:
        """With `negatives`, all of the model's other classes compete, however near they are to a new name."""
        self.names, self.vectors, self.models, self.v2l = [each.name for each in categories], vectors, models, v2l
        self.zero_shot, self.negatives, self._mapper = (
            zero_shot,
            negatives,
            LabelMapper(categories, models, vectors.phrases),
        )
        self._rows = {name: row for row, name in enumerate(self.names)}

    def __call__(self, names: Sequence[str]) -> Query:
        """A name that the model knows, as a synonym or a plural too, gets that class's word and memory."""
        names = tuple(dict.fromkeys(names))
        if len(names) > MAX_CLASSES:
            raise OwdError(f"{len(names):,} classes were asked for, over the limit of {MAX_CLASSES:,}.")
        asked: dict[int | str, str] = {}
        for name in names:
            row = self._rows.get(name, self._mapper.mentions.label(name))
            asked.setdefault(name if row is None else row, name)
        keys = [*asked, *(row for row in range(len(self.names)) if self.negatives and row not in asked)]
        new = {key: len(self.names) + place for place, key in enumerate(key for key in keys if isinstance(key, str))}
        table = self.vectors.joined(self.embed([*map(phrase, new)])) if new else self.vectors
        rows = torch.tensor(
            [new[key] if isinstance(key, str) else key for key in keys], device=table.words.device
        ).long()
        phrases = tuple(phrase(key if isinstance(key, str) else self.names[key]) for key in keys)
        vectors = ClassVectors(*(column[rows] for column in table))
        teacher = (
            ZeroShotClassifier.of(vectors.phrases, self.models.bank, self.zero_shot) if self.models.teaches else None
        )
        return Query(tuple(asked.values()), phrases, vectors, rows.clamp(max=len(self.names)), teacher)

    def open_ended(self, image: ImageFeatures) -> Query:
        """The captioner's names, the teacher's for the proposals, and the model's classes that those are kinds of."""
        names, proposals = image.names, image.proposals
        if image.values and not self.models.backbones.caption:
            sure = proposals.objectness > self.zero_shot.sure_objectness
            regions = embed_boxes(self.models.teacher, image.values(), image.size, proposals.boxes, sure)
            names += self.models.bank.likeliest(regions, self.models.backbones.max_names, proposals.objectness[:, None])
            kinds = (self.names[row] for name in names if (row := self._mapper.label(name)) is not None)
            names = (*kinds, *names)
        return self(names)

    def embed(self, phrases: Sequence[str]) -> ClassVectors:
        """The vectors of names that training never saw, all in one call."""
        texts = upload(self.models.name_vectors(phrases))
        words = texts if self.models.backbones.words is None else self.models.words.names(phrases)
        unseen = torch.full((len(texts),), Supervision.UNSEEN, device=texts.device)
        return ClassVectors.of(self.v2l.words(words) if self.v2l else texts, texts, unseen)
