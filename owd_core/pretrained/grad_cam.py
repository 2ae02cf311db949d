"""Grad-CAM on a cross-attention."""

import torch
from torch import Tensor


def grad_cam(attention: Tensor, score: Tensor) -> Tensor:
    """Φ = A ⊙ max(∂s/∂A, 0), in the shape of `attention`, from which `score` was computed."""
    (gradient,) = torch.autograd.grad(score.sum(), attention)
    return attention.detach() * gradient.clamp(min=0)
