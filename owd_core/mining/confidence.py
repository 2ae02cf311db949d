"""How likely a candidate is to be a box of the class that was mentioned or suggested.

The paper takes the best box by its rule, even when the object is not in view, and never a second one. Here the
rule is one of several features, none of which depends on the class. A logistic regression weighs them. It is
fitted on the photos that have true boxes, and carries over to the classes that have none.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from owd_core.boxes import area, intersection, iou
from owd_core.cache import Arrays
from owd_core.mining.candidates import Mention

# The weights before any box has been seen, towards which the fit is drawn.
PRIOR = {
    "constant": -2.5,
    "pretrained": -1.0,
    "pretrained objectness": 0.0,
    "other objectness": 1.2,
    "agreement": 3.5,
    "class probability": 0.4,
    "rule": 1.0,
    "mass": 1.2,
    "match": 1.0,
    "captions": 0.6,
    "similarity": 0.15,
    "similarity behind the best": 1.3,
    "similarity over other classes": 0.3,
    "rank behind the best": -0.1,
    "inside a better box": -0.5,
    "around a better box": -0.3,
    "overlaps the best": 0.2,
    "size": 0.0,
    "teacher": 0.5,
    "unmentioned": -0.7,
}
# Strong, as V2L and the proposer have learned from the very boxes of the fit, which would flatter them.
PRIOR_STRENGTH = 200.0
TYPICAL_CLASS = 300  # candidates; a class with more weighs no more, or the commonest would decide for all
SAME_OBJECT_IOU, SAME_OBJECT_SHARE = 0.4, 0.75


@dataclass(frozen=True)
class Candidates:
    """Candidate boxes of one photo, with their features."""

    size: tuple[int, int]
    mentions: Sequence[Mention]
    arrays: Arrays
    captioned: bool = True

    @staticmethod
    def of(size: tuple[int, int], named: Sequence[Mention], arrays: Arrays, captioned: bool) -> "Candidates | None":
        """From the arrays of `CandidateSearch`, whose classes are those `named` and then the teacher's."""
        labels = arrays["labels"].tolist()
        return Candidates(size, [*named, *map(Mention, labels[len(named) :])], arrays, captioned) if labels else None

    def __getitem__(self, name: str) -> Tensor:
        return torch.from_numpy(self.arrays[name])

    @property
    def labels(self) -> Tensor:
        return torch.tensor([mention.label for mention in self.mentions])[self["mention"]]

    @property
    def leaders(self) -> Tensor:
        """The row of each mention's best candidate, which is its first."""
        return torch.searchsorted(self["mention"], torch.arange(len(self.mentions)))

    def votes(self) -> Tensor:
        """What this photo says each mentioned class looks like, [m, d]."""
        return self["rank"][self.leaders, None].sqrt() * self["regions"][self.leaders].float()


def box_features(found: Candidates, consensus: Tensor) -> Tensor:
    """The features [n, len(PRIOR)] of candidates. `consensus` [c, d] sums all photos' votes, this one's too."""
    mention, boxes, leaders, labels = found["mention"], found["boxes"], found.leaders, found.labels
    prototypes = consensus.index_add(0, labels[leaders], found.votes(), alpha=-1)
    prototypes = prototypes / (prototypes.norm(dim=1, keepdim=True) + 0.1)  # a class seen once or never says little
    to_all = 5 * found["regions"].float() @ prototypes.T
    similarity = to_all.gather(1, labels[:, None])[:, 0]
    negatives = to_all.scatter(1, labels[:, None], 0).amax(1)
    siblings = mention[:, None] == mention
    better = siblings.tril(-1) & (iou(boxes, boxes) < 0.5)
    shared = intersection(boxes[:, None], boxes) * better
    objectness, pretrained = found["objectness"].logit(1e-3), found["is_pretrained"]
    rank = (found["rank"] + 1e-9).log()
    share = torch.tensor([named.share for named in found.mentions])[mention]
    columns = [
        torch.ones_like(rank),
        pretrained,
        objectness * pretrained,
        objectness * (1 - pretrained) * (found["objectness"] < 1),
        found["agreement"],
        (found["probability"] + 1e-3).log(),
        found["rule"],
        found["mass"],
        found["match"],
        share,
        similarity - 2,
        similarity - similarity.where(siblings, -torch.inf).amax(1),
        similarity - negatives,
        (rank - rank[leaders][mention]).clamp(min=-6),
        (shared / area(boxes)[:, None]).amax(1),
        (shared / area(boxes)).amax(1),
        iou(boxes, boxes[leaders]).gather(1, mention[:, None])[:, 0],
        (area(boxes) / (found.size[0] * found.size[1])).log() / 2 + 1,
        (found["teacher"] + 1e-3).log() + 1 if "teacher" in found.arrays else torch.zeros_like(rank),
        ((share == 0) & found.captioned).float(),
    ]
    return torch.stack(columns, 1)


def fit_weights(examples: Sequence[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    """Logistic regression by Newton's method, from features [n, k], right or wrong [n], and classes [n]."""
    prior = torch.tensor(list(PRIOR.values()), dtype=torch.float64)
    if not examples:
        return prior.float()
    x, y, labels = (torch.cat(column).double() for column in zip(*examples, strict=True))
    share = (TYPICAL_CLASS / labels.long().bincount()[labels.long()]).clamp(max=1).double()

    def cost(weights: Tensor) -> Tensor:
        error = F.binary_cross_entropy_with_logits(x @ weights, y, share, reduction="sum")
        return error + PRIOR_STRENGTH / 2 * (weights - prior).square().sum()

    weights = prior
    for _ in range(20):
        p = (x @ weights).sigmoid()
        gradient = x.T @ (share * (p - y)) + PRIOR_STRENGTH * (weights - prior)
        step = torch.linalg.solve(x.T * (share * p * (1 - p)) @ x + PRIOR_STRENGTH * torch.eye(len(prior)), gradient)
        weights = min((weights - step / 4**shorter for shorter in range(5)), key=lambda w: cost(w).item())
    return weights.float()


def distinct(found: Candidates, confidence: Tensor, further: bool, least: float = 0.0) -> list[int]:
    """The rows to keep, best first: one box per object, and one class per box."""
    boxes, mention = found["boxes"], found["mention"]
    overlap = iou(boxes, boxes)
    nested = intersection(boxes[:, None], boxes) / torch.minimum(area(boxes)[:, None], area(boxes))
    same_object = (overlap > SAME_OBJECT_IOU) | (nested > SAME_OBJECT_SHARE) | (not further)
    clashes = torch.where(mention[:, None] == mention, same_object, overlap > SAME_OBJECT_SHARE).numpy()
    kept: list[int] = []
    order = confidence.argsort(descending=True, stable=True)
    for row in order[confidence[order] >= least].tolist():
        if not clashes[row, kept].any():
            kept.append(row)
    return kept
