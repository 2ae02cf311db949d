"""The Muon optimiser: momentum, made orthogonal, so that a step moves a layer as far in its rare directions as in
its common ones. It teaches a small network far more per step than AdamW.

`torch.optim.Muon` takes no convolutions, and always multiplies in bf16, which many processors only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
ITERATIONS, COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)
ADAMW_STEP = 0.2  # the usual root mean square of AdamW's update, so that learning rates mean the same in both
NARROWEST = 16


def suits(parameter: nn.Parameter) -> bool:
    """Whether a parameter is a hidden layer's weight, rather than a bias, a gain or a narrow layer's."""
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= NARROWEST


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with every singular value near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[nn.Parameter], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__([{"params": list(weights)}], {"lr": 0.0, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is not None:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                update = orthogonalised(weight.grad.lerp(momentum, MOMENTUM).flatten(1).to(self.dtype))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * ADAMW_STEP * max(update.shape) ** 0.5)
