"""From the frozen models' results on an image to what a network is given."""

from collections.abc import Callable
from dataclasses import replace

import torch
from PIL.Image import Image
from torch import Tensor

from owd_core.alignment.whitening import Whitening
from owd_core.detection.network import ImageFeatures
from owd_core.memory.priors import Priors, find_priors
from owd_core.params import Memory
from owd_core.pretrained.roles import Patches, Proposals
from owd_core.pretrained.runtime import upload


def make_view(
    size: tuple[int, int], image: Callable[[], Image], patches: Patches, proposals: Proposals, whitening: Whitening
) -> ImageFeatures:
    """Without the memory. The grid is whitened in the precision of the autocast that this is called under."""
    grid = whitening(upload(patches.grid))
    detail = upload(patches.detail).to(grid.dtype)
    proposals = Proposals(upload(proposals.boxes), upload(proposals.objectness))
    return ImageFeatures(
        size, image, grid, detail, proposals, grid.new_zeros(0, grid.shape[2]).float(), Priors.none(grid)
    )


def remember(view: ImageFeatures, prototypes: Tensor, params: Memory, sought: int | None = None) -> ImageFeatures:
    """With prototypes [c, d], and the anchors of the first `sought` classes."""
    labels = torch.nonzero(prototypes[:sought].any(1))[:, 0]
    priors = find_priors(view.grid, prototypes[labels], labels, params.anchors, params.prompts)
    return replace(view, prototypes=prototypes, priors=priors)
