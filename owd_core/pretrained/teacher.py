"""SigLIP's image tower as a teacher that embeds any box of a photo from one pass.

Its head pools the patches by attention. Averaging the head's value vectors inside a box, in place of that
attention, and finishing the head gives the box an embedding that compares with those of texts.
"""

from collections.abc import Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from PIL.Image import Image
from safetensors import safe_open
from timm.data.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from torch import Tensor

from owd_core.errors import OwdError
from owd_core.params import Precision
from owd_core.pretrained import runtime, weights
from owd_core.pretrained.pixels import fit, map_by_size

TRUNK = "visual.trunk."


class Teacher:
    def __init__(self, reference: str, cells: int, precision: Precision) -> None:
        config = weights.open_clip_config(reference)
        vision, pixels = config["model_cfg"]["vision_cfg"], config.get("preprocess_cfg", {})
        self.cells, self.dtype = cells, runtime.dtype(precision)
        self.mean, self.std = pixels.get("mean", OPENAI_CLIP_MEAN), pixels.get("std", OPENAI_CLIP_STD)
        with torch.device("meta"):  # open_clip's own trunk, built alone: its text tower is three times the size
            model: Any = timm.create_model(
                vision["timm_model_name"], num_classes=0, global_pool="map", dynamic_img_size=True
            )
        with safe_open(weights.open_clip_checkpoint(reference), "pt") as file:
            state = {key.removeprefix(TRUNK): file.get_tensor(key) for key in file.keys() if key.startswith(TRUNK)}  # noqa: SIM118
        try:
            model.load_state_dict(state, assign=True)
        except RuntimeError as error:
            raise OwdError(f"The image tower of {reference} does not fit its weights. {str(error)[:300]}") from error
        self.model = model.to(runtime.device(), self.dtype).eval().requires_grad_(False)
        for block in self.model.blocks:  # on a CPU, the fused kernel is the slower one in bf16
            block.attn.fused_attn = runtime.device().type == "cuda" or precision == "fp32"
        self.stride: int = self.model.patch_embed.patch_size[0]

    def __call__(self, images: Sequence[Image]) -> list[tuple[Tensor, Tensor]]:
        """Each image's value vectors [h, w, d], which cover all of it, and its own embedding [e], in float16."""
        return map_by_size(
            self._encode, images, lambda image: fit(image, self.cells, self.stride), self.dtype, self.mean, self.std
        )

    def _encode(self, pixels: Tensor) -> list[tuple[Tensor, Tensor]]:
        patches, head = self.model.forward_features(pixels)[:, self.model.num_prefix_tokens :], self.model.attn_pool
        values = head.kv(patches).chunk(2, -1)[1].unflatten(1, [side // self.stride for side in pixels.shape[2:]])
        whole = F.normalize(head(patches).float(), dim=-1)
        return list(zip(values.half().contiguous().cpu(), whole.half().cpu(), strict=True))

    @torch.no_grad()
    def regions(self, pooled: Tensor) -> Tensor:
        """Unit embeddings [n, e] of regions, from the mean [n, d] of the value vectors in each."""
        head = self.model.attn_pool
        with runtime.autocast("fp32"):
            states = head.proj(pooled.to(self.dtype))
            return F.normalize(states.float() + head.mlp(head.norm(states)).float(), dim=-1)
