"""OWLv2's boxes and objectness, as proposals. Its class head and text tower are not used."""

from collections.abc import Sequence

import torch
from PIL.Image import Image, Resampling
from torch import Tensor
from torchvision.ops import box_area, box_convert, clip_boxes_to_image
from transformers import Owlv2ForObjectDetection, Owlv2ImageProcessor

from owd_core.params import Precision
from owd_core.pretrained import runtime, weights
from owd_core.pretrained.processors import load_processor
from owd_core.pretrained.roles import Proposals


class OwlProposer:
    def __init__(self, reference: str, precision: Precision, keep: int) -> None:
        self.model = weights.load(Owlv2ForObjectDetection, reference, torch.float32)
        self.processor = load_processor(Owlv2ImageProcessor, reference)
        self.side: int = self.model.config.vision_config.image_size
        self.precision, self.keep = precision, keep

    def __call__(self, images: Sequence[Image]) -> list[Proposals]:
        if not images:
            return []
        fitted = [self._fit(image) for image in images]
        pixels = self.processor(fitted, device=runtime.device(), return_tensors="pt")["pixel_values"]
        with runtime.autocast(self.precision):
            grids = self.model.image_embedder(pixels)[0].float()  # [b, h, w, d]
        # The heads run in fp32: bf16 has only 256 steps across an image.
        cells = grids.flatten(1, 2)
        boxes = box_convert(self.model.box_predictor(cells, grids), "cxcywh", "xyxy").cpu() * self.side
        objectness = self.model.objectness_predictor(cells).sigmoid().cpu()
        return [self._best(*parts) for parts in zip(images, fitted, boxes, objectness, strict=True)]

    def _fit(self, image: Image) -> Image:
        """The image at the model's size. The processor would first pad a panorama to a square at full size."""
        width, height = (max(1, round(side * self.side / max(image.size))) for side in image.size)
        return image.resize((width, height), Resampling.BILINEAR)

    def _best(self, image: Image, fitted: Image, boxes: Tensor, objectness: Tensor) -> Proposals:
        """Up to `keep` proposals, from boxes [n, 4] on the padded square whose top left corner `fitted` fills."""
        boxes = boxes * torch.tensor([image.width / fitted.width, image.height / fitted.height]).repeat(2)
        clipped = clip_boxes_to_image(boxes, (image.height, image.width))
        in_view = box_area(clipped) > box_area(boxes) / 2  # the others are on the padding
        best = objectness[in_view].topk(min(self.keep, int(in_view.sum())))
        return Proposals(clipped[in_view][best.indices], best.values)
