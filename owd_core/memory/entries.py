"""What the memory holds: for each box, a key to find it by and a value that says how it looks."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from owd_core.boxes import pool
from owd_core.memory.settings import MemorySettings


def context_term(scene: Tensor, image: Tensor, settings: MemorySettings) -> Tensor:
    """w_s·E_text(s) + w_g·E_img(I): the part of a key or a query that belongs to the image."""
    return settings.scene_weight * scene.float() + settings.image_weight * image.float()


def make_keys(phrases: Tensor, context: Tensor, settings: MemorySettings) -> Tensor:
    """k = Norm(w_p·E_text(t) + the context term), [n, e]."""
    return F.normalize(settings.phrase_weight * phrases + context, dim=-1)


def make_values(grid: Tensor, boxes: Tensor) -> Tensor:
    """v = Norm(mean of the patch features inside b), [n, d], for boxes [n, 4] in cells.

    Unlike the paper's, the mean leans to the middle of the box, so that it holds less background.
    """
    return F.normalize(pool(grid.float(), boxes, centred=True), dim=-1)


def photo_id(sha: str) -> int:
    return int(sha[:15], 16)


@dataclass(frozen=True)
class Entries:
    keys: Tensor  # [n, e] float16
    values: Tensor  # [n, d] float16
    labels: Tensor  # [n] the class
    photos: Tensor  # [n] `photo_id` of where the box was

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(**{name: tensor[rows] for name, tensor in self.tensors().items()})

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        parts = [part for part in parts if len(part)]
        if not parts:
            vectors, numbers = torch.zeros(0, 0, dtype=torch.float16), torch.zeros(0, dtype=torch.long)
            return cls(vectors, vectors.clone(), numbers, numbers.clone())
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in parts[0].tensors()})

    def save(self, file: Path) -> None:
        save_file(self.tensors(), file)

    @classmethod
    def load(cls, file: Path) -> Self:
        return cls(**load_file(file))
