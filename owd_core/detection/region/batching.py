"""Images of any shape as one padded batch, with boxes in cells of the grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from owd_core.boxes import cells_per_pixel
from owd_core.detection.network import Target
from owd_core.features.extractor import ImageFeatures
from owd_core.memory.priors import Priors


def stack(rows: Sequence[Tensor], fill: float = 0, at_least: int = 0) -> Tensor:
    """[b, n, ...] from tensors [n_i, ...], padded with `fill`."""
    filler = rows[0].new_zeros(at_least, *rows[0].shape[1:])
    return pad_sequence([*rows, filler], batch_first=True, padding_value=fill)[:-1]


class Inputs(NamedTuple):
    """The tensors of one image that the region network reads."""

    grid: Tensor  # [h, w, d]
    detail: Tensor  # [h, w, d]
    proposals: Tensor  # [p, 4] the pretrained proposer's
    objectness: Tensor  # [p]
    prototypes: Tensor  # [c, d]
    priors: Priors

    @staticmethod
    def of(image: ImageFeatures) -> "Inputs":
        boxes = image.proposals.boxes * cells_per_pixel(image.size, image.grid)
        return Inputs(image.grid, image.detail, boxes, image.proposals.objectness, image.prototypes, image.priors)


@dataclass(frozen=True)
class Batch:
    grid: Tensor  # [b, h, w, d], with even sides
    unit: Tensor  # the same, at length 1
    detail: Tensor  # [b, h, w, d]
    inside: Tensor  # [b, h, w, 1] 1 on the image and 0 on padding
    extents: Tensor  # [b, 2] columns and rows of each image
    proposals: Tensor  # [b, p, 4]
    objectness: Tensor  # [b, p]
    prototypes: Tensor  # [b, c, d]
    priors: Sequence[Priors]

    @staticmethod
    def of(images: Sequence[Inputs]) -> "Batch":
        first = images[0].grid
        h, w = (2 * -(-max(image.grid.shape[axis] for image in images) // 2) for axis in (0, 1))

        def padded(grids: Sequence[Tensor]) -> Tensor:
            canvas = first.new_zeros(len(grids), h, w, grids[0].shape[2])
            for index, grid in enumerate(grids):
                canvas[index, : grid.shape[0], : grid.shape[1]] = grid
            return canvas

        grid = padded([image.grid for image in images])
        return Batch(
            grid,
            grid * torch.linalg.vector_norm(grid, dim=-1, keepdim=True).clamp(min=1e-6).reciprocal().to(grid.dtype),
            padded([image.detail for image in images]),
            padded([torch.ones_like(image.grid[..., :1]) for image in images]),
            torch.tensor([image.grid.shape[1::-1] for image in images], device=first.device),
            stack([image.proposals for image in images]),
            stack([image.objectness for image in images]),
            torch.stack([image.prototypes for image in images]),
            [image.priors for image in images],
        )

    def clip(self, boxes: Tensor) -> Tensor:
        """Boxes [b, q, 4], cut to their images."""
        return torch.minimum(boxes.clamp(min=0), self.extents.repeat(1, 2)[:, None])


@dataclass(frozen=True)
class BatchTargets:
    boxes: Tensor  # [b, n, 4]
    labels: Tensor  # [b, n]
    weights: Tensor  # [b, n] 0 on padding
    exhaustive: Tensor  # [b, c]

    @staticmethod
    def of(images: Sequence[ImageFeatures], targets: Sequence[Target]) -> "BatchTargets":
        pairs = zip(images, targets, strict=True)
        return BatchTargets(
            stack([target.boxes * cells_per_pixel(image.size, image.grid) for image, target in pairs], at_least=1),
            stack([target.labels for target in targets], at_least=1),
            stack([target.weights for target in targets], at_least=1),
            torch.stack([target.exhaustive for target in targets]),
        )
