"""From images to the tensors that ImageNet-style models read. Nothing is cropped or padded."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from owd_core.pretrained.runtime import device, upload

T = TypeVar("T")
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def fit(image: Image.Image, cells: int, stride: int) -> tuple[int, int]:
    """The size, in whole strides, that keeps the image's shape and holds about `cells` cells."""
    scale = math.sqrt(cells / (image.width * image.height))
    columns, rows = (min(max(1, round(side * scale)), cells) for side in image.size)
    return columns * stride, rows * stride


@cache
def _resizers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(torch.get_num_threads())


def map_by_size(
    model: Callable[[Tensor], Iterable[T]],
    images: Sequence[Image.Image],
    size_of: Callable[[Image.Image], tuple[int, int]],
    dtype: torch.dtype,
    mean: Sequence[float] = _MEAN,
    std: Sequence[float] = _STD,
) -> list[T]:
    """Run `model` on normalised pixels [b, 3, h, w], and return its results in the order of `images`.

    A GPU takes the images of one size together. A CPU gains nothing by that, and takes them one by one, so
    that a result there is the same to the last bit whatever else was in the batch.
    """
    resized = list(
        _resizers().map(lambda image: np.asarray(image.resize(size_of(image), Image.Resampling.BICUBIC)), images)
    )
    groups: dict[object, list[int]] = defaultdict(list)
    for index, pixels in enumerate(resized):
        groups[pixels.shape if device().type == "cuda" else index].append(index)
    shift, scale = (255 * torch.tensor(values, device=device()) for values in (mean, std))
    results: dict[int, T] = {}
    for group in groups.values():
        batch = upload(torch.from_numpy(np.stack([resized[index] for index in group])))
        with torch.no_grad():
            outputs = model(((batch - shift) / scale).to(dtype).permute(0, 3, 1, 2))
            results.update(zip(group, outputs, strict=True))
    return [results[index] for index in range(len(images))]
