"""The teacher's part in detection: it names every candidate box, and its verdict is blended with the network's."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from owd_core.boxes import cells_per_pixel
from owd_core.detection.network import Classes, Network, Scored, Target
from owd_core.features.extractor import ImageFeatures
from owd_core.features.teaching import embed_boxes
from owd_core.memory.entries import make_values
from owd_core.pretrained.loading import ZeroShotSettings
from owd_core.pretrained.teacher import Teacher


class ProposalNetwork(Network):
    """What detects before any training: the pretrained proposer's boxes, equally likely to be of any class."""

    competitive, pretrained = True, False

    def loss(self, images: Sequence[ImageFeatures], targets: Sequence[Target], classes: Classes) -> dict[str, Tensor]:
        return {}

    def score(self, image: ImageFeatures, classes: Classes) -> Scored:
        boxes, objectness = image.proposals.boxes, image.proposals.objectness
        return Scored(boxes, objectness[:, None].expand(-1, len(classes.phrases)), len(boxes), objectness)


def embed_candidates(teacher: Teacher, image: ImageFeatures, scored: Scored, settings: ZeroShotSettings) -> Tensor:
    """The teacher's embeddings [q, e] of a network's boxes, each less the sure proposals that lie in it."""
    assert image.values
    sure = torch.zeros_like(scored.boxes[:, 0], dtype=torch.bool)
    if len(image.proposals.boxes):
        sure[-scored.external :] = image.proposals.objectness > settings.sure_objectness
    return embed_boxes(teacher, image.values(), image.size, scored.boxes, sure)


def smoothed(probabilities: Tensor, image: ImageFeatures, scored: Scored, settings: ZeroShotSettings) -> Tensor:
    """The teacher's probabilities [q, c], averaged over the likely objects that look alike to the patch backbone."""
    if not image.grid.numel() or scored.objectness is None:
        return probabilities
    regions = make_values(image.grid, scored.boxes * cells_per_pixel(image.size, image.grid))
    weights = (settings.neighbour_sharpness * regions @ regions.T).exp() * scored.objectness
    return F.normalize(weights, p=1, dim=1) @ probabilities


def blend(scored: Scored, weights: Tensor) -> Scored:
    """score ** (1 - w) * (objectness * teacher's probability) ** w, for each class's weight w [c].

    Classes that are mirror images then pool their scores, and share them out by their odds.
    """
    scores = scored.scores.float().clone()
    if scored.teacher is not None and scored.objectness is not None:
        scores = torch.pow(scores, 1 - weights) * torch.pow(scored.objectness[:, None] * scored.teacher, weights)
    if scored.layouts:
        columns, odds = scored.layouts
        scores[:, columns] = scores[:, columns].sum(1, keepdim=True).clamp(max=1) * odds
    return replace(scored, scores=scores)
