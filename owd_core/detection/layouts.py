"""Telling apart classes that differ only by layout, such as arrows, left and right hands, or 6 and 9.

The network names a region by its mean feature, and is trained on flipped photos, so it gives such classes about
the same score. Where it confuses classes that a linear classifier on the parts of their boxes separates, that
classifier shares their score out. No other class is touched, and all keep what flips give them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from owd_core.boxes import around, cells_per_pixel, centres, pool, sides
from owd_core.features.extractor import ImageFeatures
from owd_core.pretrained.runtime import device


@dataclass(frozen=True)
class LayoutFitting:
    confusion: float = 0.15  # the mean share of a class's score that another must take for the two to be grouped
    least_boxes: int = 5  # of each class
    largest_group: int = 24
    folds: int = 4
    # A group is kept if, on photos left out of the fit, it is right this often, and this much more than the network.
    accuracy: float = 0.85
    gain: float = 0.08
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
    groups: tuple[tuple[Tensor, Tensor], ...] = ()  # each one's classes [k], and its weights [8d + 1, k]

    @staticmethod
    def fit(features: Tensor, labels: Tensor, photos: Tensor, scores: Tensor) -> "Layouts":
        """From boxes of training photos: layout features [n, 8d], true classes, photos, and scores [n, c]."""
        groups = []
        for classes in _confused(labels, scores):
            rows = torch.isin(labels, classes)
            own, answers, fold = features[rows], torch.searchsorted(classes, labels[rows]), photos[rows] % FITTING.folds
            guesses = torch.empty_like(answers)
            for part in fold.unique():
                weights = _regression(own[fold != part], answers[fold != part], len(classes))
                guesses[fold == part] = _outputs(own[fold == part], weights).argmax(1)
            ours, networks = (_mean_accuracy(each, answers) for each in (guesses, scores[rows][:, classes].argmax(1)))
            if ours >= max(FITTING.accuracy, networks + FITTING.gain):
                groups.append((classes, FITTING.sharpness * _regression(own, answers, len(classes))))
        return Layouts(tuple(groups))

    def probabilities(self, image: ImageFeatures, boxes: Tensor, rows: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each group, its columns among a query's vocabulary `rows`, and each box's odds [q, k] among them."""
        features = layout_features(image, boxes) if self.groups else boxes
        found = []
        for classes, weights in self.groups:
            places, columns = torch.nonzero(classes[:, None] == rows, as_tuple=True)
            found.append((columns, _outputs(features, weights).softmax(1)[:, places]))
        return found

    def save(self, file: Path) -> None:
        if self.groups:
            parts = {
                f"{n} {i}": t.cpu().contiguous() for n, group in enumerate(self.groups) for i, t in enumerate(group)
            }
            save_file(parts, file)

    @staticmethod
    def load(file: Path) -> "Layouts":
        parts = load_file(file, str(device())) if file.exists() else {}
        return Layouts(tuple((parts[f"{n} 0"], parts[f"{n} 1"]) for n in range(len(parts) // 2)))


def _confused(labels: Tensor, scores: Tensor) -> Iterator[Tensor]:
    """The sets of classes that take one another's scores."""
    classes, places, counts = labels.unique(return_inverse=True, return_counts=True)
    shares = F.normalize(scores[:, classes], p=1, dim=1)
    confusion = shares.new_zeros(len(classes), len(classes)).index_add(0, places, shares) / counts[:, None]
    common = counts >= FITTING.least_boxes
    linked = ((confusion + confusion.T) / 2 > FITTING.confusion) & common & common[:, None]
    count, components = connected_components(linked.cpu().numpy(), directed=False)
    for number in range(count):
        if 1 < len(members := classes[torch.from_numpy(components == number)]) <= FITTING.largest_group:
            yield members


def _regression(features: Tensor, answers: Tensor, count: int) -> Tensor:
    """Ridge regression to one-hot classes, solved on the boxes, as there are fewer of those than of features."""
    inputs = F.pad(features, (0, 1), value=1.0)
    gram = inputs @ inputs.T + FITTING.ridge * torch.eye(len(inputs), device=inputs.device)
    weights: Tensor = inputs.T @ torch.linalg.solve(gram, F.one_hot(answers, count).float())
    return weights


def _outputs(features: Tensor, weights: Tensor) -> Tensor:
    return features @ weights[:-1] + weights[-1]


def _mean_accuracy(guesses: Tensor, answers: Tensor) -> float:
    """Over the classes, so that a common one does not decide for the others."""
    return float((answers.bincount((guesses == answers).float()) / answers.bincount()).mean())
