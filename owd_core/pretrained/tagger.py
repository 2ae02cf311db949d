"""A captioner made of an image classifier's tags."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoImageProcessor, AutoModelForImageClassification

from owd_core.data.records import Scene
from owd_core.params import Precision
from owd_core.pretrained import runtime, weights
from owd_core.pretrained.processors import load_processor
from owd_core.pretrained.shortcuts import fold_norms

CAPTION_PROBABILITY = 0.1  # a caption is mined, so it names only the likelier tags


class Tagger:
    """Reads pixels as the model's own processor says, but resizes where that would crop, to see the whole photo."""

    def __init__(self, reference: str, precision: Precision, max_names: int) -> None:
        self.max_names, self.dtype = max_names, runtime.dtype(precision)
        self.model = weights.load(AutoModelForImageClassification, reference, torch.float32)
        if self.model.config.model_type == "resnet":
            fold_norms(self.model)
        self.model.to(self.dtype)
        self.processor = load_processor(AutoImageProcessor, reference)
        height, width = self.processor(Image.new("RGB", (64, 64)), return_tensors="pt")["pixel_values"].shape[-2:]
        self.size = width, height

    @torch.no_grad()
    def __call__(self, images: Sequence[Image.Image]) -> list[Scene]:
        if not images:
            return []
        pixels = runtime.upload(self.pixels(images)).to(self.dtype, memory_format=torch.channels_last)
        # A CPU gains nothing from a batch, which would change the last bits of each result.
        logits = torch.cat([self.model(batch).logits for batch in pixels.split(len(images) if pixels.is_cuda else 1)])
        return [self._describe(row) for row in logits.float().softmax(-1).cpu()]

    def pixels(self, images: Sequence[Image.Image]) -> Tensor:
        """The model's input [b, 3, h, w]."""
        resample = getattr(self.processor, "resample", Image.Resampling.BICUBIC)
        resized = [image.resize(self.size, resample) for image in images]
        skipped = {step: False for step in ("do_resize", "do_center_crop") if hasattr(self.processor, step)}
        pixels: Tensor = self.processor(resized, return_tensors="pt", **skipped)["pixel_values"]
        return pixels

    def _describe(self, probabilities: Tensor) -> Scene:
        best = probabilities.topk(min(self.max_names, len(probabilities)))
        tags = [self.model.config.id2label[index] for index in best.indices.tolist()]  # "tabby, tabby cat"
        names = tuple(dict.fromkeys(tag.split(",")[0].strip() for tag in tags))
        likely = tags[: int((best.values >= CAPTION_PROBABILITY).sum())]
        return Scene(label=names[0], caption="; ".join(likely), names=names)
