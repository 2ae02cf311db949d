"""Cheaper ways to the same result in frozen models."""

from typing import Any

import torch
from torch import Tensor, nn

from owd_core.params import Precision
from owd_core.pretrained.runtime import device


def _matmul_attention(
    module: nn.Module, q: Tensor, k: Tensor, v: Tensor, attention_mask: None, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    return (((q * scaling) @ k.mT).softmax(-1) @ v).transpose(1, 2), None


def unmasked_attention(precision: Precision) -> str:
    """The quickest `attn_implementation` for a model that masks nothing.

    On a CPU, torch's fused kernel takes twice as long in bf16 as two plain matrix products.
    """
    from transformers import AttentionInterface

    if device().type != "cpu" or precision != "bf16":
        return "sdpa"
    AttentionInterface.register("matmul", _matmul_attention)
    return "matmul"


def fold_norms(model: nn.Module) -> None:
    """Fold each batch norm into the convolution that is registered just before it."""
    for parent in list(model.modules()):
        children = list(parent.named_children())
        for (_, conv), (name, norm) in zip(children, children[1:], strict=False):  # noqa: RUF007
            if isinstance(conv, nn.Conv2d) and hasattr(norm, "running_var"):
                frozen: Any = norm
                conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(
                    conv.weight, conv.bias, frozen.running_mean, frozen.running_var, 1e-5, frozen.weight, frozen.bias
                )
                setattr(parent, name, nn.Identity())
    model.to(memory_format=torch.channels_last)
