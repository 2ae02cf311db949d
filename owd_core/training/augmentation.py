"""Flipping and rescaling of the cached features themselves, as a second backbone pass would cost ten steps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from owd_core.detection.network import ImageFeatures, Target
from owd_core.params import Flips
from owd_core.pretrained.roles import Proposals
from owd_core.pretrained.runtime import device

FLIPS = "flips.safetensors"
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

    def save(self, folder: Path) -> None:
        save_file({"grid": self.grid.cpu(), "detail": self.detail.cpu()}, folder / FLIPS)

    @staticmethod
    def load(folder: Path, flips: Flips = "both") -> "Augmenter":
        return Augmenter(**load_file(folder / FLIPS, str(device())), flips=flips)

    def __call__(
        self, views: Sequence[ImageFeatures], targets: Sequence[Target]
    ) -> tuple[list[ImageFeatures], list[Target]]:
        """One scale serves the whole batch, which then needs no more padding than before."""
        views, targets = list(views), list(targets)
        if torch.rand(()) < RESCALED_SHARE:
            scales = torch.empty(2).uniform_(*SCALES).tolist()
            views = [_rescaled(view, scales) for view in views]
        for index, axis in torch.nonzero(torch.rand(len(views), 2) < torch.tensor(FLIPPED_SHARES[self.flips])).tolist():
            views[index], targets[index] = self._flipped(views[index], targets[index], axis)
        return views, targets

    def _flipped(self, view: ImageFeatures, target: Target, axis: int) -> tuple[ImageFeatures, Target]:
        def features(part: Tensor, maps: Tensor) -> Tensor:
            return F.linear(part.flip(1 - axis), maps[axis, :, :-1], maps[axis, :, -1])

        def boxes(given: Tensor) -> Tensor:
            moved = given.clone()
            moved[:, axis::2] = view.size[axis] - given[:, axis::2].flip(1)
            return moved

        anchors = view.priors.anchors.clone()
        anchors[:, axis] = 1 - anchors[:, axis]
        flipped = replace(
            view,
            grid=features(view.grid, self.grid),
            detail=features(view.detail, self.detail),
            proposals=Proposals(boxes(view.proposals.boxes), view.proposals.objectness),
            priors=replace(view.priors, anchors=anchors, heat=view.priors.heat.flip(2 - axis)),
        )
        return flipped, replace(target, boxes=boxes(target.boxes))


def _rescaled(view: ImageFeatures, scales: Sequence[float]) -> ImageFeatures:
    size = [max(1, round(side * scale)) for side, scale in zip(view.grid.shape, scales, strict=False)]
    grid, detail = (
        F.interpolate(part[None].permute(0, 3, 1, 2), size, mode="bilinear")[0].permute(1, 2, 0).to(part.dtype)
        for part in (view.grid, view.detail)
    )
    return replace(view, grid=grid, detail=detail)
