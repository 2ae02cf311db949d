"""A captioner made of an image classifier's tags."""

from collections.abc import Sequence

import torch
from PIL.Image import Image
from torch import Tensor
from transformers import AutoModelForImageClassification

from owd_core.data.records import Scene
from owd_core.params import Precision
from owd_core.pretrained import runtime, weights
from owd_core.pretrained.pixels import map_by_size
from owd_core.pretrained.shortcuts import fold_norms

SIDE = 224
CAPTION_PROBABILITY = 0.1  # a caption is mined, so it names only the likelier tags


class Tagger:
    def __init__(self, reference: str, precision: Precision, max_names: int) -> None:
        self.max_names, self.dtype = max_names, runtime.dtype(precision)
        self.model = weights.load(AutoModelForImageClassification, reference, torch.float32)
        if self.model.config.model_type == "resnet":
            fold_norms(self.model)
        self.model.to(self.dtype)

    def __call__(self, images: Sequence[Image]) -> list[Scene]:
        side = getattr(self.model.config, "image_size", SIDE)
        return map_by_size(self._tag, images, lambda _: (side, side), self.dtype)

    def _tag(self, pixels: Tensor) -> list[Scene]:
        probabilities = self.model(pixels).logits.float().softmax(-1).cpu()
        return [self._describe(row) for row in probabilities]

    def _describe(self, probabilities: Tensor) -> Scene:
        best = probabilities.topk(min(self.max_names, len(probabilities)))
        tags = [self.model.config.id2label[index] for index in best.indices.tolist()]  # "tabby, tabby cat"
        names = tuple(dict.fromkeys(tag.split(",")[0].strip() for tag in tags))
        likely = tags[: int((best.values >= CAPTION_PROBABILITY).sum())]
        return Scene(label=names[0], caption="; ".join(likely), names=names)
