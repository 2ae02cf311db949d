"""A trained model, looking for named classes in an image that the frozen models have already seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from owd_core.alignment.aligner import Aligner
from owd_core.data.mentions import Mentions
from owd_core.data.records import Detections
from owd_core.data.vocabulary import MAX_CLASSES, phrase
from owd_core.detection.building import load_weights, new_network
from owd_core.detection.network import Classes, ImageFeatures, Scored
from owd_core.detection.postprocessing import select
from owd_core.detection.viewing import remember
from owd_core.errors import OwdError
from owd_core.export import model_folder as bundle
from owd_core.memory.entries import Entries
from owd_core.memory.retrieval import Shortlists
from owd_core.pretrained import runtime
from owd_core.pretrained.loading import Pretrained

RELATED = 0.35  # a class whose word is this near to a new name does not compete with it: "dog" and "puppy"


@dataclass(frozen=True)
class Query:
    """The classes that were asked for, followed by the model's others as rivals, so a cat is not the best dog."""

    names: tuple[str, ...]  # those asked for
    classes: Classes
    rows: Tensor  # of each class in the model's vocabulary; one past its end for a new name


class Searcher:
    def __init__(self, folder: Path) -> None:
        self.manifest = bundle.Manifest.load(folder)
        self.params = self.manifest.params
        self.models, self.aligner = Pretrained(self.params), Aligner.load(folder / bundle.ALIGNER)
        self.network = new_network(self.params, self.aligner.v2l)
        load_weights(self.network, folder)
        self.names = tuple(category.name for category in self.manifest.categories)
        self._rows, self._mentions = (
            {name: row for row, name in enumerate(self.names)},
            Mentions(self.manifest.categories),
        )
        self._vectors = load_file(folder / bundle.CLASSES, str(runtime.device()))
        self._new_words: dict[str, Tensor] = {}
        self.memory = Shortlists(Entries.load(folder / bundle.MEMORY), self._vectors["phrases"], self.params.memory)

    def query(self, names: Sequence[str]) -> Query:
        """A name that the model knows, as a synonym or a plural too, gets that class's word and memory."""
        names = tuple(dict.fromkeys(names))
        if len(names) > MAX_CLASSES:
            raise OwdError(f"{len(names):,} classes were asked for, over the limit of {MAX_CLASSES:,}.")
        asked: dict[int | str, str] = {}
        for name in names:
            row = self._rows.get(name, self._mentions.label(name))
            asked.setdefault(name if row is None else row, name)
        known = self._vectors["words"]
        words = [self.word(key) if isinstance(key, str) else known[key] for key in asked]
        rival = torch.full((len(known),), self.network.competitive, device=known.device)
        for key, word in zip(asked, words, strict=True):
            rival[known @ word > RELATED if isinstance(key, str) else key] = False
        rivals = torch.nonzero(rival)[:, 0].tolist()
        keys = [*asked, *rivals]
        rows = torch.tensor([len(known) if isinstance(key, str) else key for key in keys], device=known.device).long()
        classes = Classes(
            tuple(phrase(key if isinstance(key, str) else self.names[key]) for key in keys),
            torch.cat([*(word[None] for word in words), known[rivals]]),
        )
        return Query(tuple(asked.values()), classes, rows)

    def word(self, name: str) -> Tensor:
        if name not in self._new_words:
            if len(self._new_words) > MAX_CLASSES:
                self._new_words.clear()
            self._new_words[name] = self.aligner.v2l.words(self.models.words.names([phrase(name)]))[0]
        return self._new_words[name]

    def find(self, view: ImageFeatures, query: Query, context: Tensor | None) -> Detections:
        """`context` is the image's term of the memory's queries. With None, the memory is not asked."""
        if not query.names:
            return Detections()
        return self.select(self.score(view, query, context), query, self.manifest.reliance)

    @torch.no_grad()
    def score(self, view: ImageFeatures, query: Query, context: Tensor | None) -> Scored:
        dim = view.grid.shape[2]
        prototypes = view.prototypes.new_zeros(len(query.rows), dim)
        classes = query.classes
        if context is not None:
            imprints = F.pad(self._vectors["imprints"], (0, 0, 0, 1))[query.rows]
            shown = F.pad(self._vectors["shown"], (0, 1))[query.rows]
            classes = replace(classes, words=classes.words + imprints, shown=shown)
            prototypes = F.pad(self.memory.recall(context, dim), (0, 0, 0, 1))[query.rows]
        with runtime.autocast(self.params.precision):
            return self.network.score(remember(view, prototypes, self.params.memory, len(query.names)), classes)

    def select(self, scored: Scored, query: Query, reliance: float) -> Detections:
        return select(scored, query.names, self.network.overlap, self.params.predict.max_detections, reliance)
