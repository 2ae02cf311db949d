"""What the teacher says of boxes in a photo: their embeddings, and their classes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from owd_core.boxes import around, cells_per_pixel, pool, pool_unclaimed
from owd_core.pretrained.loading import ZeroShotSettings
from owd_core.pretrained.name_bank import NameBank
from owd_core.pretrained.teacher import Teacher

WINDOWS = (1, 3, 7)  # on each side of the image, overlapping by half


def windows(width: float, height: float, device: torch.device) -> Tensor:
    """Boxes [n, 4] of three sizes that cover an image."""
    parts = []
    for count in WINDOWS:
        steps = torch.arange(1, count + 1, device=device) / (count + 1)
        middles = torch.cartesian_prod(steps, steps)
        parts.append(around(middles, torch.full_like(middles, 2 / (count + 1))))
    return torch.cat(parts) * torch.tensor([width, height] * 2, device=device)


def embed_boxes(
    teacher: Teacher, values: Tensor, size: tuple[int, int], boxes: Tensor, sure: Tensor | None = None
) -> Tensor:
    """Embeddings [n, e] of boxes in pixels. Those that are `sure` [n] take their cells from larger ones."""
    values, cells = values.float(), boxes * cells_per_pixel(size, values)
    return teacher.regions(pool(values, cells, centred=True) if sure is None else pool_unclaimed(values, cells, sure))


@dataclass(frozen=True)
class ZeroShotClassifier:
    """A softmax over the classes and one more, "something else": the likeliest of the bank's other names."""

    texts: Tensor  # [c, e]
    others: Tensor  # [m, e]
    settings: ZeroShotSettings

    @staticmethod
    def of(texts: Tensor, bank: NameBank, settings: ZeroShotSettings) -> "ZeroShotClassifier":
        synonyms = (bank.vectors @ texts.T > settings.synonym_cosine).any(1)
        return ZeroShotClassifier(texts, bank.vectors[~synonyms], settings)

    def __call__(self, regions: Tensor) -> Tensor:
        """Probabilities [n, c] for the teacher's embeddings [n, e]."""
        logits, others = (self.settings.sharpness * regions @ each.T for each in (self.texts, self.others))
        other = torch.cat([others, logits.new_zeros(len(logits), 1)], 1).amax(1, keepdim=True)
        return torch.cat([logits, other - self.settings.margin], 1).softmax(1)[:, :-1]
