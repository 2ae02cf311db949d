"""Proposals that need no labels and no weights, from OpenCV's selective search."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from PIL.Image import Image

from owd_core.pretrained.roles import Proposals

SIDE, KEEP = 256, 400


def selective_search(images: Sequence[Image]) -> list[Proposals]:
    """It ranks nothing, so every box has objectness 1."""
    return [_search(image) for image in images]


def _search(image: Image) -> Proposals:
    scale = SIDE / max(image.size)
    small = image.resize((max(8, round(image.width * scale)), max(8, round(image.height * scale))))
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.asarray(small)[..., ::-1].copy())
    search.switchToSelectiveSearchFast()
    found = np.unique(np.asarray(search.process()).reshape(-1, 4), axis=0)  # OpenCV's own order is random
    largest = found[np.argsort(-found[:, 2] * found[:, 3], kind="stable")[:KEEP]]
    boxes = torch.tensor(np.hstack([largest[:, :2], largest[:, :2] + largest[:, 2:]]), dtype=torch.float32)
    return Proposals(boxes * (torch.tensor(image.size) / torch.tensor(small.size)).repeat(2), torch.ones(len(boxes)))
