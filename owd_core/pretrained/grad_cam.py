"""Grad-CAM on a cross-attention."""

import torch
from torch import Tensor


def grad_cam(attention: Tensor, score: Tensor) -> Tensor:
    """The activation map Φ = A ⊙ max(∂s/∂A, 0), of an attention A and a score s that was computed from it."""
    (gradient,) = torch.autograd.grad(score.sum(), attention)
    return attention.detach() * gradient.clamp(min=0)
