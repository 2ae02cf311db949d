"""The region detector's decoder: each layer looks at a query's box and its surroundings, and moves it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owd_core.boxes import around, centres, pool, sides
from owd_core.detection.settings import DecoderSettings
from owd_core.memory.prompts import sample


def lattice(boxes: Tensor, count: int, reach: float, extent: Tensor) -> Tensor:
    """count² points over and around each box, [..., count², 2], from 0 to 1 across a map of this `extent`."""
    steps = torch.linspace(-0.5, 0.5, count, device=boxes.device)
    spans = reach * sides(boxes) + 1
    return (centres(boxes)[..., None, :] + torch.cartesian_prod(steps, steps) * spans[..., None, :]) / extent


class DecoderLayer(nn.Module):
    def __init__(self, channels: int, settings: DecoderSettings) -> None:
        super().__init__()
        self.settings, width, hints = settings, settings.width, 4
        self.narrow = nn.Linear(channels, 4 * settings.sampled_channels)  # for each quarter of a cell
        self.looks = nn.Linear(settings.sampled_channels * settings.feature_points**2, width)
        self.shape = nn.Sequential(
            nn.Linear(2 * settings.affinity_points**2, width), nn.ReLU(), nn.Linear(width, width)
        )
        self.hints = nn.Linear(hints, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.norm = nn.LayerNorm(width)
        self.out = nn.Linear(width + hints, 5)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(
        self, states: Tensor, boxes: Tensor, hints: Tensor, features: Tensor, unit: Tensor, seeds: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """New states [b, q, w], boxes [b, q, 4] and the logit [b, q] of their IoU with an object.

        `features` is [b, h, w, c] and `unit` [b, h, w, d]. `seeds` [b, q, h, w] is how much each cell looks
        like what the query set out to find.
        """
        b, h, w, _ = unit.shape
        extent = torch.tensor([w, h], device=unit.device)
        cosines = F.normalize(pool(unit, boxes, centred=True), dim=-1) @ unit.flatten(1, 2).mT  # [b, q, hw]
        maps = torch.stack([cosines.view(-1, h, w), seeds.flatten(0, 1)], 1)
        points = lattice(boxes, self.settings.affinity_points, self.settings.affinity_reach, extent)
        shape = sample(maps, points.flatten(0, 1)[:, None]).view(b, boxes.shape[1], -1)
        points = lattice(boxes, self.settings.feature_points, self.settings.feature_reach, extent)
        quarters = F.pixel_shuffle(self.narrow(features).permute(0, 3, 1, 2), 2)
        looks = sample(quarters, points).transpose(1, 2).flatten(2)

        states = states + self.looks(looks) + self.shape(4 * shape - 1) + self.hints(hints)
        states = self.norm(states + self.mix(states))
        out = self.out(torch.cat([states, 4 * hints], -1)).float()
        size = sides(boxes)
        moved = around(centres(boxes) + 0.2 * out[..., :2] * size, size * (0.4 * out[..., 2:4]).clamp(-2, 2).exp())
        return states, moved, out[..., 4]
