"""Open-ended names, put in a fixed vocabulary's words so that they can be scored."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from owd_core.data.mentions import Mentions
from owd_core.data.records import Category, Detections
from owd_core.data.vocabulary import phrase
from owd_core.pretrained.loading import Pretrained


class LabelMapper:
    """A name is the class that it is, or ends in ("Egyptian cat"); else the nearest, if that one stands out."""

    stands_out = 3.0  # standard deviations above a name's mean similarity to the classes
    same_box_iou = 0.5

    def __init__(self, categories: Sequence[Category], models: Pretrained, vectors: Tensor) -> None:
        """`vectors` [c, e] are E_text of the categories."""
        self.categories, self.models, self.mentions = categories, models, Mentions(categories)
        self._vectors = vectors.cpu()
        self._labels: dict[str, int | None] = {}

    def label(self, name: str) -> int | None:
        if name not in self._labels:
            tokens = self.mentions.read(phrase(name))
            self._labels[name] = tokens[-1].label if tokens else None
            if self._labels[name] is None and len(self.categories) > 2:
                similarity, order = (self._vectors @ self.models.name_vectors([phrase(name)])[0]).sort(descending=True)
                if similarity[0] > similarity[1:].mean() + self.stands_out * similarity[1:].std():
                    self._labels[name] = int(order[0])
        return self._labels[name]

    def rename(self, found: Detections) -> Detections:
        """Names that map to nothing are dropped, and two names for one box become one."""
        labels = torch.tensor([-1 if (label := self.label(name)) is None else label for name in found.labels])
        kept = batched_nms(torch.from_numpy(found.boxes), torch.from_numpy(found.scores), labels, self.same_box_iou)
        rows = kept[labels[kept] >= 0].numpy()
        return Detections(
            found.boxes[rows], found.scores[rows], tuple(self.categories[label].name for label in labels[rows].tolist())
        )
