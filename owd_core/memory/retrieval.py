"""From a class and a scene to a prototype.

Retrieval is linear in the query. So Milvus is asked once per class, for the entries nearest to the class's
name, and each image only ranks those shortlists again with its own scene term.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from owd_core.memory.entries import Entries
from owd_core.memory.settings import MemorySettings
from owd_core.pretrained.runtime import device


def prototypes(similarity: Tensor, rows: Tensor, values: Tensor, temperature: float) -> Tensor:
    """p = Norm(Σ a_i·v_i) with a = softmax(<q, k_i> / τ), [c, d].

    `rows` [c, k] picks each class's neighbours from `values` [n, d]. A similarity [c, k] of -inf marks an
    empty place, and a class with only those gets a zero vector.
    """
    alpha = (similarity / temperature).softmax(1).nan_to_num(0)
    return F.normalize(F.embedding_bag(rows, values, mode="sum", per_sample_weights=alpha), dim=1)


class Shortlists:
    """A class recalls only its own entries: with fewer than K it would otherwise borrow another's looks."""

    def __init__(self, entries: Entries, phrases: Tensor, settings: MemorySettings) -> None:
        """`phrases` [c, e] holds E_text of the classes that the entries' labels count."""
        self.settings, self.classes = settings, len(phrases)
        self.keys, self.values = entries.keys.to(device()).float(), entries.values.to(device()).float()
        self.photos, labels = entries.photos.to(device()), entries.labels.to(device())
        self.known, counts = labels.unique(return_counts=True)
        if len(entries):
            class_terms = settings.phrase_weight * phrases.to(device())
            self.class_terms = class_terms[self.known]
            self.class_scores = torch.linalg.vecdot(self.keys, class_terms[labels])
            lists = labels.argsort(stable=True).split(counts.tolist())
            self.rows = pad_sequence(list(lists), batch_first=True, padding_value=-1)

    def neighbours(self, context: Tensor, exclude: int | None = None) -> tuple[Tensor, Tensor]:
        """<q_c, k_i> and the rows of the K nearest keys of each known class, both [known, k]."""
        context = context.to(device())
        scores = self.class_scores + self.keys @ context
        if exclude is not None:
            scores = scores.masked_fill(self.photos == exclude, -torch.inf)
        listed = F.pad(scores, (0, 1), value=-torch.inf)[self.rows]
        best, places = listed.topk(min(self.settings.neighbours, listed.shape[1]))
        return best / (self.class_terms + context).norm(dim=1, keepdim=True), self.rows.gather(1, places).clamp(min=0)

    def recall(self, context: Tensor, dim: int, exclude: int | None = None) -> Tensor:
        """A prototype per class, [c, dim], for an image's context term [e], less the photo `exclude`'s boxes."""
        found = torch.zeros(self.classes, dim, device=device())
        if len(self.known):
            found[self.known] = prototypes(*self.neighbours(context, exclude), self.values, self.settings.temperature)
        return found
