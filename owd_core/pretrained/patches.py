"""Patch features from DINOv2, DINOv3 or a ResNet."""

from collections.abc import Sequence

import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor
from transformers import AutoModel

from owd_core.errors import OwdError
from owd_core.params import Precision
from owd_core.pretrained import runtime, weights
from owd_core.pretrained.pixels import fit, map_by_size
from owd_core.pretrained.roles import Patches
from owd_core.pretrained.shortcuts import unmasked_attention

TRANSFORMERS = ("dinov2", "dinov2_with_registers", "dinov3_vit")
RESNET_STRIDE = 32


class PatchEncoder:
    def __init__(self, reference: str, cells: int, precision: Precision) -> None:
        kind = weights.config(reference).get("model_type")
        if kind not in (*TRANSFORMERS, "resnet"):
            raise OwdError(f"patches.model {reference} is a {kind} model. Name a DINOv2, a DINOv3 or a ResNet.")
        options = {} if kind == "resnet" else {"attn_implementation": unmasked_attention(precision)}
        self.cells, self.dtype = cells, runtime.dtype(precision)
        self.model = weights.load(AutoModel, reference, self.dtype, **options)
        self.stride: int = RESNET_STRIDE if kind == "resnet" else self.model.config.patch_size

    def __call__(self, images: Sequence[Image]) -> list[Patches]:
        return map_by_size(self._encode, images, lambda image: fit(image, self.cells, self.stride), self.dtype)

    def _encode(self, pixels: Tensor) -> list[Patches]:
        rows, columns = (side // self.stride for side in pixels.shape[2:])
        output = self.model(pixels, output_hidden_states=True)
        last, layers = output.last_hidden_state, output.hidden_states
        if last.ndim == 4:  # a ResNet's second stage has a quarter of the channels, so four cells of it make one
            early = F.pixel_unshuffle(F.avg_pool2d(layers[2], 2), 2)
            grid, early = last.permute(0, 2, 3, 1), early.permute(0, 2, 3, 1)
        else:  # the patches come after the class token and any registers
            grid, early = (
                states[:, -rows * columns :].unflatten(1, (rows, columns))
                for states in (last, layers[len(layers) // 4])
            )
        detail = F.layer_norm(early.float(), early.shape[-1:])
        return [*map(Patches, *(part.half().contiguous().cpu() for part in (grid, detail)))]
