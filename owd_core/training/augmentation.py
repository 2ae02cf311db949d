"""Flipping and rescaling of the cached features themselves, as a second backbone pass would cost ten steps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL.Image import Transpose
from safetensors.torch import load_file, save_file
from torch import Tensor

from owd_core.alignment.whitening import Whitening
from owd_core.data.records import Photo
from owd_core.detection.network import Target
from owd_core.features.extractor import ImageFeatures
from owd_core.features.store import FeatureStore
from owd_core.features.transforms import GRIDS
from owd_core.params import Flips
from owd_core.pretrained.roles import Proposals
from owd_core.pretrained.runtime import device, upload

FLIPPED_SHARES = {"both": (0.5, 0.4), "horizontal": (0.5, 0.0), "none": (0.0, 0.0)}  # along x and along y
RESCALED_SHARE, SCALES = 0.4, (0.65, 1.1)
RIDGE = 0.01


def reflection(pairs: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """The affine map [d, d + 1] between the features [..., d] of the same patches in an image and its mirror image.

    Least squares would shrink the features. This is the nearest map that keeps their variance and undoes itself.
    """
    count, own, cross = 0, torch.zeros(()), torch.zeros(())
    for pair in pairs:
        x, y = (F.pad(features.flatten(0, -2).float(), (0, 1), value=1.0) for features in pair)
        count, own, cross = count + len(x), own + (x.T @ x + y.T @ y).double(), cross + (x.T @ y).double()
    ridge = RIDGE * count * torch.eye(len(own), device=own.device)
    variances, axes = torch.linalg.eigh(own + ridge)
    whiten, restore = axes * variances.rsqrt(), axes * variances.sqrt()
    agreement, directions = torch.linalg.eigh(whiten.T @ (cross + cross.T + ridge) @ whiten)
    matrix: Tensor = restore @ (directions * agreement.sign()) @ directions.T @ whiten.T
    return matrix[:-1].float()


@dataclass(frozen=True)
class Augmenter:
    """A patch's features say where in it an edge lies, so a flip must change each cell as well as move it."""

    grid: Tensor  # [2, d, d + 1] the reflections along x and y
    detail: Tensor
    flips: Flips = "both"

    @staticmethod
    def fit(store: FeatureStore, photos: Sequence[Photo], whitening: Whitening) -> "Augmenter":
        """Fit the reflections to what the backbone makes of photos that are really flipped."""

        def pairs(name: str, dim: int, flip: Transpose) -> Iterable[tuple[Tensor, Tensor]]:
            for photo in photos:
                a, b = (upload(torch.from_numpy(store.get(GRIDS, photo, name, way)[name])) for way in (None, flip))
                yield (whitening(a), whitening(b.flip(dim))) if name == "grid" else (a, b.flip(dim))

        axes = (1, Transpose.FLIP_LEFT_RIGHT), (0, Transpose.FLIP_TOP_BOTTOM)
        grid, detail = (torch.stack([reflection(pairs(name, *axis)) for axis in axes]) for name in ("grid", "detail"))
        return Augmenter(grid, detail)

    def save(self, file: Path) -> None:
        save_file({"grid": self.grid.cpu(), "detail": self.detail.cpu()}, file)

    @staticmethod
    def load(file: Path, flips: Flips = "both") -> "Augmenter":
        return Augmenter(**load_file(file, str(device())), flips=flips)

    def __call__(
        self, images: Sequence[ImageFeatures], targets: Sequence[Target]
    ) -> tuple[list[ImageFeatures], list[Target]]:
        """One scale serves the whole batch, which then needs no more padding than before."""
        images, targets = list(images), list(targets)
        if torch.rand(()) < RESCALED_SHARE:
            scales = torch.empty(2).uniform_(*SCALES).tolist()
            images = [_rescaled(image, scales) for image in images]
        for index, axis in torch.nonzero(
            torch.rand(len(images), 2) < torch.tensor(FLIPPED_SHARES[self.flips])
        ).tolist():
            images[index], targets[index] = self.flipped(images[index], targets[index], axis)
        return images, targets

    def flipped(self, image: ImageFeatures, target: Target, axis: int) -> tuple[ImageFeatures, Target]:
        """An image's features and boxes, mirrored along x (axis 0) or y."""

        def features(part: Tensor, maps: Tensor) -> Tensor:
            return F.linear(part.flip(1 - axis), maps[axis, :, :-1], maps[axis, :, -1])

        def boxes(given: Tensor) -> Tensor:
            moved = given.clone()
            moved[:, axis::2] = image.size[axis] - given[:, axis::2].flip(1)
            return moved

        anchors = image.priors.anchors.clone()
        anchors[:, axis] = 1 - anchors[:, axis]
        flipped = replace(
            image,
            grid=features(image.grid, self.grid),
            detail=features(image.detail, self.detail),
            proposals=Proposals(boxes(image.proposals.boxes), image.proposals.objectness),
            priors=image.priors._replace(anchors=anchors, heat=image.priors.heat.flip(2 - axis)),
        )
        return flipped, replace(target, boxes=boxes(target.boxes))


def _rescaled(image: ImageFeatures, scales: Sequence[float]) -> ImageFeatures:
    size = [max(1, round(side * scale)) for side, scale in zip(image.grid.shape, scales, strict=False)]
    grid, detail = (
        F.interpolate(part[None].permute(0, 3, 1, 2), size, mode="bilinear")[0].permute(1, 2, 0).to(part.dtype)
        for part in (image.grid, image.detail)
    )
    return replace(image, grid=grid, detail=detail)
