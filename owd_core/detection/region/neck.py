"""The region detector's feature maps, and the dense head that proposes a box from every cell of them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owd_core.boxes import around
from owd_core.detection.region.batching import Batch
from owd_core.detection.settings import NeckSettings


def affinities(unit: Tensor, reaches: tuple[int, ...]) -> Tensor:
    """Each cell's cosine with the cells around it, [b, h, w, 2n], from unit features [b, h, w, d].

    They show where things end without saying what they are, so they carry over to classes that had no box.
    """
    _, h, w, _ = unit.shape
    far = max(reaches)
    maps = []
    for dy in (0, *reaches):
        # One product of each row with a later one holds all the sideways offsets, as its diagonals.
        pairs = F.pad(unit @ unit.roll(-dy, 1).mT, (far, far))  # [b, h, w, far + w + far]
        pairs[:, max(0, h - dy) :] = 0
        for dx in (-dy, 0, dy) if dy else reaches:
            ahead = pairs.diagonal(far + dx, 2, 3)[..., :w]
            behind = F.pad(ahead, (far,) * 4)[:, far - dy : far - dy + h, far - dx : far - dx + w]
            maps += [ahead, behind]
    return torch.stack(maps, -1)


class Block(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.conv = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)

    def forward(self, x: Tensor, inside: Tensor) -> Tensor:
        """Maps are [b, h, w, c]. Zeroing the batch's padding makes it look like the edge of a lone image."""
        y: Tensor = self.conv((F.relu(self.norm(x)) * inside).permute(0, 3, 1, 2))
        return x + y.permute(0, 2, 3, 1)


class Neck(nn.Module):
    def __init__(self, features: int, settings: NeckSettings) -> None:
        super().__init__()
        self.settings, channels = settings, settings.channels
        self.looks, self.edges = nn.Linear(features, channels), nn.Linear(8 * len(settings.reaches), channels)
        self.detail = nn.Linear(features, channels)
        self.before, self.after = nn.ModuleList([Block(channels)]), nn.ModuleList([Block(channels, 2), Block(channels)])
        self.coarse = nn.ModuleList([Block(channels), Block(channels, 2), Block(channels, 3)])
        self.norm = nn.LayerNorm(channels)

    def forward(self, batch: Batch, dropped: Tensor | None = None) -> list[Tensor]:
        """Two scales, [b, h, w, c] and [b, h/2, w/2, c]. Of the images `dropped` [b], only affinities are seen."""
        inside = batch.inside
        kept = F.dropout(torch.ones_like(batch.grid[:, :1, :1]), self.settings.dropout, self.training)
        fine = self.looks(batch.grid * kept) + self.detail(batch.detail * kept)
        if dropped is not None:
            fine = fine * ~dropped[:, None, None, None]
        fine = fine + self.edges(4 * affinities(batch.unit, self.settings.reaches))
        for block in self.before:
            fine = block(fine, inside)
        coarse = F.avg_pool2d((fine * inside).permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
        for block in self.coarse:
            coarse = block(coarse, inside[:, ::2, ::2])
        fine = fine + F.interpolate(coarse.permute(0, 3, 1, 2), scale_factor=2.0).permute(0, 2, 3, 1)
        for block in self.after:
            fine = block(fine, inside)
        return [self.norm(fine) * inside, self.norm(coarse) * inside[:, ::2, ::2]]


def cell_centres(h: int, w: int, stride: int, device: torch.device) -> Tensor:
    """[h * w, 2], x and y in cells of the finest scale."""
    return (torch.cartesian_prod(torch.arange(h, device=device), torch.arange(w, device=device)).flip(1) + 0.5) * stride


class DenseHead(nn.Module):
    """An FCOS-style proposal head: a box and its quality from each point of a feature map."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(channels, channels), nn.Linear(channels, 5)
        nn.init.normal_(self.out.weight, std=0.01)
        nn.init.zeros_(self.out.bias)

    def forward(self, features: Tensor, points: Tensor, stride: int) -> tuple[Tensor, Tensor]:
        """Boxes [..., 4] and quality logits [...] from features [..., c] at points [..., 2] of one scale."""
        out = self.out(F.relu(self.hidden(features))).float()
        sides = 2 * stride**2 * out[..., 2:4].clamp(-4, 4).exp()
        return around(points + out[..., :2] * sides.detach() / 2, sides), out[..., 4] - 1
