"""What the pipeline asks of a pretrained model. Images are upright RGB; results are float32, on the CPU.

An image's result must not depend on the others in its batch, as results are cached per image.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from PIL.Image import Image
from torch import Tensor

from owd_core.data.records import Scene


@dataclass(frozen=True)
class Patches:
    """Features that cover the whole image, in float16, as the cache keeps them."""

    grid: Tensor  # [h, w, d] the last layer, which says what things are
    detail: Tensor  # [h, w, d] an early layer, which says where within a patch they end


class Embedder(Protocol):
    """Unit vectors in one space."""

    dim: int

    def texts(self, texts: Sequence[str]) -> Tensor:
        """[n, dim] for free text, such as a scene label."""

    def names(self, names: Sequence[str]) -> Tensor:
        """[n, dim] for class names, with whatever prompts suit the model."""

    def images(self, images: Sequence[Image]) -> Tensor:
        """[n, dim]; zeros from a model that reads only text."""


class Captioner(Protocol):
    def __call__(self, images: Sequence[Image]) -> list[Scene]:
        """An empty `Scene` stands for an answer that could not be understood."""


@dataclass(frozen=True)
class Proposals:
    boxes: Tensor  # [n, 4] xyxy in pixels
    objectness: Tensor  # [n] from 0 to 1, highest first

    @staticmethod
    def none() -> "Proposals":
        return Proposals(torch.zeros(0, 4), torch.zeros(0))


class Proposer(Protocol):
    def __call__(self, images: Sequence[Image]) -> list[Proposals]: ...


@dataclass(frozen=True)
class Activations:
    maps: Tensor  # [m, h, w] Grad-CAM, not negative, covering the whole image
    match: Tensor  # [m] from 0 to 1: how surely the model takes the caption to be about this image


class Matcher(Protocol):
    def __call__(self, image: Image, caption: str, spans: Sequence[tuple[int, int]]) -> Activations:
        """One map for each span of characters in the caption."""
