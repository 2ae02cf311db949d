"""Spatial dropout that spares small things.

Drawn evenly, a few dozen cells would nearly always miss a small object, and its word would settle on the scenery
around it. So a cell is kept more often the fewer others in the image look like it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

SHARPNESS = 6.0
STRIDE = 3  # only one cell in this many is compared with the others


def rarity(grid: Tensor) -> Tensor:
    """Each cell's odds of being kept, [h * w], from whitened features [h, w, d]."""
    unit = F.normalize(grid.flatten(0, 1), dim=1)
    alike = (SHARPNESS * ((unit @ unit[::STRIDE].T).float() - 1)).exp()
    odds: Tensor = (1 + STRIDE * alike.sum(1)) ** -2
    return odds


def keep_cells(grid: Tensor, odds: Tensor, count: int) -> Tensor:
    """[count, d]. A grid with fewer cells repeats them."""
    drawn = torch.multinomial(odds, min(count, len(odds)))
    return grid.flatten(0, 1)[drawn[torch.arange(count) % len(drawn)]].float()
