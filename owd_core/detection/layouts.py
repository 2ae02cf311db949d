"""Telling apart classes that are mirror images of each other, such as arrows, left and right hands, or 6 and 9.

The network names a region by its mean feature, and is trained on flipped photos, so it gives such classes about
the same score. A linear classifier on the quarters of a box shares that score out. No other class is touched, and
all keep what flips give them.
"""

from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from owd_core.boxes import around, cells_per_pixel, centres, pool, sides
from owd_core.features.extractor import ImageFeatures
from owd_core.pretrained.runtime import device


@dataclass(frozen=True)
class LayoutFitting:
    least_boxes: int = 5  # of each class
    folds: int = 4
    # On photos left out of the fit, two classes must be told apart this often, and be taken for each other this
    # often when mirrored.
    accuracy: float = 0.8
    mirrored: float = 0.5
    ridge: float = 0.1
    sharpness: float = 10.0  # logits per unit of the regression's output


FITTING = LayoutFitting()


def layout_features(image: ImageFeatures, boxes: Tensor) -> Tensor:
    """Unit vectors [n, 8d] for boxes [n, 4] in pixels: each quarter's mean feature, in both stored layers."""
    cells = boxes * cells_per_pixel(image.size, image.grid)
    offsets = cells.new_tensor([[-1, -1], [1, -1], [-1, 1], [1, 1]]) / 4
    size = sides(cells)[:, None].expand(-1, 4, -1)
    quarters = around(centres(cells)[:, None] + offsets * size, size / 2).flatten(0, 1)
    layers = [pool(layer.float(), quarters, centred=True).unflatten(0, (-1, 4)) for layer in (image.grid, image.detail)]
    parts = [F.normalize((each - each.mean(1, keepdim=True) / 2).flatten(1), dim=1) for each in layers]
    return torch.cat(parts, 1) / 2**0.5


@dataclass(frozen=True)
class Layouts:
    classes: Tensor  # [k] those that are mirror images of another
    weights: Tensor  # [8d + 1, k]

    @staticmethod
    def fit(features: Tensor, labels: Tensor, photos: Tensor) -> "Layouts | None":
        """From the layout features [m, n, 8d] of true boxes: as they are, then in each kind of mirror image."""
        common = labels.bincount()[labels] >= FITTING.least_boxes
        features, fold = features[:, common], photos[common] % FITTING.folds
        classes, answers = labels[common].unique(return_inverse=True)
        if len(classes) < 2:
            return None
        guesses = answers.new_empty(features.shape[:2])
        for part in fold.unique():
            weights = _regression(features[0, fold != part], answers[fold != part], len(classes))
            guesses[:, fold == part] = _outputs(features[:, fold == part], weights).argmax(2)
        count = len(classes)
        confusion = torch.stack([(answers * count + each).bincount(minlength=count**2) for each in guesses])
        confusion = confusion.view(-1, count, count) / answers.bincount()[:, None]
        known = confusion[0].diagonal() >= FITTING.accuracy
        swapped = (confusion[1:].minimum(confusion[1:].mT) >= FITTING.mirrored).any(0) & known & known[:, None]
        members = torch.nonzero(swapped.fill_diagonal_(False).any(1))[:, 0]
        if not len(members):
            return None
        rows = torch.isin(answers, members)
        weights = _regression(features[0, rows], torch.searchsorted(members, answers[rows]), len(members))
        return Layouts(classes[members], FITTING.sharpness * weights)

    def odds(self, image: ImageFeatures, boxes: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The columns [k] of its classes among a query's vocabulary `rows`, and each box's odds [q, k] among them."""
        places, columns = torch.nonzero(self.classes[:, None] == rows, as_tuple=True)
        return columns, _outputs(layout_features(image, boxes), self.weights).softmax(1)[:, places]

    def save(self, file: Path) -> None:
        save_file({"classes": self.classes.cpu(), "weights": self.weights.cpu().contiguous()}, file)

    @staticmethod
    def load(file: Path) -> "Layouts":
        return Layouts(**load_file(file, str(device())))


def _regression(features: Tensor, answers: Tensor, count: int) -> Tensor:
    """Ridge regression to one-hot classes, solved on the boxes, as there are fewer of those than of features."""
    inputs = F.pad(features, (0, 1), value=1.0)
    gram = inputs @ inputs.T + FITTING.ridge * torch.eye(len(inputs), device=inputs.device)
    weights: Tensor = inputs.T @ torch.linalg.solve(gram, F.one_hot(answers, count).float())
    return weights


def _outputs(features: Tensor, weights: Tensor) -> Tensor:
    return features @ weights[:-1] + weights[-1]
