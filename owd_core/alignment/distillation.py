"""V2L as a student of the teacher: fitted to it in closed form, then held near it while captions refine it."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from owd_core.alignment.v2l import V2L

SHARPNESS = 80.0  # the teacher's logits per unit of cosine
RIDGE = 0.02  # times the mean variance, in both least-squares fits
WEIGHT_SIZE = 0.9  # V2L's output is normalised, so this only sets how far a step of the optimiser turns it
REGIONS_PER_STEP = 256


def ridge(inputs: Tensor, targets: Tensor) -> Tensor:
    """The matrix [d, k] that best takes inputs [n, d] to targets [n, k]."""
    gram = inputs.T @ inputs
    shrunk = gram + RIDGE * gram.diagonal().mean() * torch.eye(len(gram), device=gram.device)
    solution: Tensor = torch.linalg.solve(shrunk, inputs.T @ targets)
    return solution


@dataclass(frozen=True)
class Distillation:
    """Regions as both models see them, and general names by which to compare what each makes of a region."""

    features: Tensor  # [n, d] whitened patch features
    embeddings: Tensor  # [n, e] the teacher's
    texts: Tensor  # [m, e] the names' vectors, as the teacher reads them
    words: Tensor  # [m, e'] as V2L does

    @torch.no_grad()
    def initialise(self, v2l: V2L) -> None:
        """Aim V2L at the direction in word space whose products with the names are the teacher's logits."""
        centred = self.texts - self.texts.mean(0)
        directions = F.normalize(self.embeddings @ ridge(self.words, centred).T, dim=1)
        solution = ridge(F.pad(self.features, (0, 1), value=1.0), directions)
        solution *= WEIGHT_SIZE / solution[:-1].square().mean().sqrt().clamp(min=1e-9)
        v2l.linear.weight.copy_(solution[:-1].T)
        v2l.linear.bias.copy_(solution[-1])

    def loss(self, v2l: V2L) -> Tensor:
        """KL(teacher ‖ V2L) over the names, on some of the regions."""
        rows = torch.randint(len(self.features), (REGIONS_PER_STEP,))
        with torch.autocast(self.texts.device.type, enabled=False):
            wanted = (SHARPNESS * self.embeddings[rows] @ self.texts.T).softmax(1)
        given = (v2l(self.features[rows]) @ self.words.T).float().log_softmax(1)
        return F.kl_div(given, wanted, reduction="batchmean")
