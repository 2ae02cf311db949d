"""Dense and sparse priors: where in an image a class's prototype is seen."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

PEAK_RADIUS = 2  # cells; an anchor is the strongest point this far around


class Priors(NamedTuple):
    """The anchors of one image. Each becomes one prompt."""

    anchors: Tensor  # [j, 2] x and y, from 0 to 1 across the image
    labels: Tensor  # [j] the class that each came from
    cosines: Tensor  # [j] before MinMax, which gives an absent class a peak of 1 as well
    heat: Tensor  # [j, h, w] the dense prior of that class

    @staticmethod
    def none(grid: Tensor) -> "Priors":
        """No anchors, for a grid [h, w, d]."""
        empty = torch.zeros(0, device=grid.device)
        return Priors(empty.view(0, 2), empty.long(), empty, empty.view(0, *grid.shape[:2]))

    @staticmethod
    def at(anchors: Tensor, labels: Tensor, maps: Tensor) -> "Priors":
        """From each anchor's smoothed cosine map [j, h, w]."""
        _, h, w = maps.shape
        columns, rows = ((anchors[:, axis] * n).long().clamp(max=n - 1) for axis, n in enumerate((w, h)))
        cosines = maps[torch.arange(len(maps), device=maps.device), rows, columns]
        return Priors(anchors, labels, cosines, min_max(maps))


def smooth(maps: Tensor) -> Tensor:
    """A 3x3 binomial blur of [c, h, w], with the edge repeated."""
    padded = F.pad(maps[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
    rows = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    return (rows[:, :, :-2] + 2 * rows[:, :, 1:-1] + rows[:, :, 2:]) / 16


def min_max(maps: Tensor) -> Tensor:
    """Each of [c, h, w] scaled to run from 0 to 1; a flat map becomes 0."""
    low, high = maps.amin((1, 2), keepdim=True), maps.amax((1, 2), keepdim=True)
    return (maps - low) / (high - low).clamp(min=1e-12)


def cosine_maps(grid: Tensor, prototypes: Tensor) -> Tensor:
    """<Norm(F(I)), p_c>, [c, h, w], for a grid [h, w, d] and prototypes [c, d]."""
    cosines = prototypes @ F.normalize(grid.flatten(0, 1).float(), dim=1).T
    return cosines.float().view(len(prototypes), *grid.shape[:2])


def peaks(maps: Tensor, per_map: int) -> tuple[Tensor, Tensor]:
    """The local maxima of [c, h, w], strongest first: values and flat cells, [c, k]. Padded with -inf."""
    ceiling = F.max_pool2d(maps[None], 2 * PEAK_RADIUS + 1, stride=1, padding=PEAK_RADIUS)[0]
    maxima = maps.masked_fill(maps < ceiling, -torch.inf).flatten(1)
    values, cells = maxima.topk(min(per_map, maxima.shape[1]))
    return values, cells


def find_priors(grid: Tensor, prototypes: Tensor, labels: Tensor, per_class: int, total: int) -> Priors:
    """The strongest anchors in a grid [h, w, d] for the prototypes [c, d] of the classes `labels` [c]."""
    if not len(labels):
        return Priors.none(grid)
    h, w, _ = grid.shape
    cosines = cosine_maps(grid, prototypes)
    # Only `total` anchors are kept, so only that many classes' maps need smoothing and searching.
    strongest = cosines.amax((1, 2)).topk(min(total, len(labels))).indices
    maps = smooth(cosines[strongest])
    values, cells = peaks(maps, per_class)
    best, chosen = values.flatten().topk(min(total, values.numel()))
    chosen = chosen[best.isfinite()]
    rows, cells = chosen // values.shape[1], cells.flatten()[chosen]
    anchors = torch.stack([(cells % w + 0.5) / w, (cells // w + 0.5) / h], dim=1)
    return Priors.at(anchors, labels[strongest[rows]], maps[rows])
