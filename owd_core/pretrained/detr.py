"""Class-agnostic proposals from DETR."""

from collections.abc import Sequence

import torch
from PIL.Image import Image
from torch import Tensor
from torchvision.ops import box_convert
from transformers import DetrForObjectDetection

from owd_core.params import Precision
from owd_core.pretrained import runtime, weights
from owd_core.pretrained.pixels import fit, map_by_size
from owd_core.pretrained.roles import Proposals
from owd_core.pretrained.shortcuts import fold_norms

CELLS, STRIDE = 475, 32  # about 800 x 600 pixels


class DetrProposer:
    """DETR was trained on COCO's classes, so only its boxes and its object-or-not probability leave here."""

    def __init__(self, reference: str, precision: Precision, keep: int) -> None:
        self.keep, self.dtype = keep, runtime.dtype(precision)
        self.model = weights.load(DetrForObjectDetection, reference, torch.float32)
        fold_norms(self.model)
        self.model.model.to(self.dtype)  # the heads stay in fp32: bf16 would round a box to 3 pixels

    def __call__(self, images: Sequence[Image]) -> list[Proposals]:
        found = map_by_size(self._propose, images, lambda image: fit(image, CELLS, STRIDE), self.dtype)
        return [
            Proposals(boxes * torch.tensor(image.size).repeat(2), objectness)
            for image, (boxes, objectness) in zip(images, found, strict=True)
        ]

    def _propose(self, pixels: Tensor) -> list[tuple[Tensor, Tensor]]:
        states = self.model.model(pixels).last_hidden_state.float()  # [b, queries, d]
        objectness = 1 - self.model.class_labels_classifier(states).softmax(-1)[..., -1]
        objectness, order = objectness.topk(min(self.keep, states.shape[1]))
        boxes = self.model.bbox_predictor(states).sigmoid().take_along_dim(order[..., None], 1)
        return list(zip(box_convert(boxes, "cxcywh", "xyxy").clamp(0, 1).cpu(), objectness.cpu(), strict=True))
