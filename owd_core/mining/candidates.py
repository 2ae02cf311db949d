"""For each class that a caption names or the teacher suggests: an activation map, and the boxes it could mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor
from torchvision.ops import batched_nms

from owd_core.alignment.aligner import Aligner
from owd_core.boxes import area, cells_per_pixel, iou, pool
from owd_core.cache import Arrays
from owd_core.data.mentions import Mentions
from owd_core.features.extractor import ImageFeatures
from owd_core.features.teaching import ZeroShotClassifier, embed_boxes
from owd_core.memory.priors import min_max
from owd_core.mining.activation import FLOOR, box_evidence
from owd_core.params import Mine
from owd_core.pretrained.grad_cam import grad_cam
from owd_core.pretrained.loading import Pretrained, ZeroShotSettings
from owd_core.pretrained.roles import Activations, Matcher, Proposals
from owd_core.pretrained.runtime import autocast, upload

PER_MENTION, OVERLAP = 24, 0.75
SUGGESTED = 0.05  # the least objectness² * probability at which the teacher suggests a class
SOFTNESS = 2.0  # V2L's attention is sharp enough to mark only a face; a softer one marks the animal


@dataclass(frozen=True)
class Mention:
    """A class to look for in a photo."""

    label: int
    caption: str = ""  # the first that names the class; none if only the teacher suggests it
    span: tuple[int, int] = (0, 0)
    share: float = 0.0  # of the photo's captions that name it


def find_mentions(mentions: Mentions, captions: Sequence[str]) -> list[Mention]:
    spans = [
        {token.label: token.span for token in reversed(mentions.read(caption)) if token.label is not None}
        for caption in captions
    ]
    found = []
    for label in sorted({label for named in spans for label in named}):
        naming = [index for index, named in enumerate(spans) if label in named]
        found.append(Mention(label, captions[naming[0]], spans[naming[0]][label], len(naming) / len(captions)))
    return found


@dataclass
class CandidateSearch:
    """Finds the candidates of a photo's mentions, as the arrays that `Candidates` reads."""

    aligner: Aligner
    phrases: Sequence[str]
    words: Tensor  # [c, e]
    models: Pretrained
    propose: Callable[[ImageFeatures], Proposals]
    params: Mine

    @cached_property
    def matcher(self) -> Matcher:
        from owd_core.pretrained.blip import BlipMatcher

        assert self.params.matcher
        return BlipMatcher(self.params.matcher, self.models.backbones.precision)

    @cached_property
    def classifier(self) -> ZeroShotClassifier:
        texts = upload(self.models.name_vectors(self.phrases))
        return ZeroShotClassifier.of(texts, self.models.bank, ZeroShotSettings())

    @torch.no_grad()
    def __call__(self, image: ImageFeatures, mentions: Sequence[Mention]) -> Arrays:
        grid, pixels, nothing = image.grid.float(), image.pixels(), {"labels": np.zeros(0, np.int64)}
        with autocast(self.models.backbones.precision):
            others = self.propose(image)
        # A backbone finds patterns even in one flat colour.
        if not len(image.proposals.boxes) + len(others.boxes) or np.ptp(np.asarray(pixels.convert("L"))) < 4:
            return nothing
        taught = None
        if image.values:
            taught = self._ask_teacher(image, image.values(), others)
            mentions = [*mentions, *self._suggestions(taught, [image.proposals, others], mentions)]
        if not (labels := [named.label for named in mentions]):
            return nothing

        def classify(regions: Tensor) -> Tensor:
            probabilities: Tensor = (self.words @ self.aligner.v2l(regions).T).softmax(0)[labels]
            return probabilities

        activations, teacher = self._activations(grid, pixels, mentions), None if taught is None else taught.T[labels]
        arrays = choose_candidates(image.size, grid, image.proposals, others, activations, classify, teacher)
        return arrays | {"labels": np.array(labels)}

    def _ask_teacher(self, image: ImageFeatures, values: Tensor, others: Proposals) -> Tensor:
        """Its probabilities [n, c] for the pretrained proposals, then for the others."""
        boxes = torch.cat([image.proposals.boxes, others.boxes])
        sure = F.pad(image.proposals.objectness > self.classifier.settings.sure_objectness, (0, len(others.boxes)))
        return self.classifier(embed_boxes(self.models.teacher, values, image.size, boxes, sure))

    def _suggestions(self, taught: Tensor, proposals: Sequence[Proposals], named: Sequence[Mention]) -> list[Mention]:
        evidence = (taught * torch.cat([each.objectness for each in proposals])[:, None] ** 2).amax(0)
        evidence[[mention.label for mention in named]] = 0
        best, labels = evidence.topk(min(self.params.unmentioned, len(evidence)))
        return [*map(Mention, labels[best > SUGGESTED].tolist())]

    def _activations(self, grid: Tensor, pixels: Image, mentions: Sequence[Mention]) -> Activations:
        if self.params.attention == "none":
            return Activations(grid.new_zeros(len(mentions), 1, 1), grid.new_zeros(len(mentions)))
        if self.params.matcher:  # it reads a caption, so a suggested class gets its own name as one
            texts = [self.phrases[each.label] for each in mentions]
            read = [
                m if m.caption else Mention(m.label, text, (0, len(text)))
                for m, text in zip(mentions, texts, strict=True)
            ]
            return matcher_activations(self.matcher, pixels, read)
        words = self.words[[each.label for each in mentions]]
        return own_activations(self.aligner, grid, words, self.params.attention == "fusion")


def own_activations(aligner: Aligner, grid: Tensor, words: Tensor, fused: bool) -> Activations:
    """Grad-CAM of the words [m, e] on a whitened grid [h, w, d], in the model that `align` trained."""
    with torch.enable_grad():
        regions = aligner.v2l(grid.flatten(0, 1)).requires_grad_()
        similarity = words @ regions.T
        if fused and aligner.fusion:
            score, _, attention = aligner.fusion(regions[None], words[None], torch.ones_like(words[None, :, 0]).bool())
        else:
            attention = (similarity / SOFTNESS).softmax(1)
            score = (attention * similarity).sum(1).mean()
        maps = grad_cam(attention, score).view(-1, *grid.shape[:2])
    return Activations(maps, (similarity.detach().amax(1) / 4 - 1).sigmoid())


def matcher_activations(matcher: Matcher, picture: Image, mentions: Sequence[Mention]) -> Activations:
    """Grad-CAM in a pretrained model, which reads each caption once."""
    rows: dict[Mention, tuple[Tensor, Tensor]] = {}
    for caption in dict.fromkeys(mention.caption for mention in mentions):
        named = [mention for mention in mentions if mention.caption == caption]
        found = matcher(picture, caption, [mention.span for mention in named])
        rows.update(zip(named, zip(found.maps, found.match, strict=True), strict=True))
    maps, match = zip(*(rows[mention] for mention in mentions), strict=True)
    return Activations(upload(torch.stack(maps)), upload(torch.stack(match)))


def choose_candidates(
    size: tuple[int, int],
    grid: Tensor,
    pretrained: Proposals,
    others: Proposals,
    activations: Activations,
    classify: Callable[[Tensor], Tensor],
    teacher: Tensor | None = None,
) -> Arrays:
    """The likeliest boxes of each mention, in one list, with what is known of each.

    `classify` gives the mentioned classes' probabilities [m, n] for regions [n, d], and `teacher` holds its own.
    """
    boxes = torch.cat([pretrained.boxes, others.boxes])
    objectness = torch.cat([pretrained.objectness, others.objectness])
    is_pretrained = torch.arange(len(boxes), device=boxes.device) < len(pretrained.boxes)
    agreement = F.pad(iou(boxes, pretrained.boxes) ** 2 * pretrained.objectness**4, (0, 1)).amax(1)
    regions = pool(grid, boxes * cells_per_pixel(size, grid), centred=True)
    probability = classify(regions)

    heat = min_max(activations.maps)
    on_map = boxes * cells_per_pixel(size, heat[0])
    rule = box_evidence(heat * (heat >= FLOOR), on_map)
    rule = rule / rule.amax(1, keepdim=True).clamp(min=1e-9)
    mass = box_evidence(heat, on_map) * area(on_map).sqrt() / heat.sum((1, 2))[:, None].clamp(min=1e-9)
    belief = probability if teacher is None else (probability * teacher).sqrt()
    rank = objectness**2 * belief * (rule + 0.1).sqrt() * (mass + 0.02).sqrt()

    kept = [batched_nms(boxes, scores, is_pretrained, OVERLAP)[:PER_MENTION] for scores in rank]
    mention = torch.cat([torch.full_like(rows, index) for index, rows in enumerate(kept)])
    rows = torch.cat(kept)
    found = {
        "mention": mention,
        "boxes": boxes[rows],
        "regions": F.normalize(regions[rows], dim=1).half(),
        "objectness": objectness[rows],
        "is_pretrained": is_pretrained[rows].float(),
        "agreement": agreement[rows],
        "probability": probability[mention, rows],
        "rule": rule[mention, rows],
        "mass": mass[mention, rows],
        "rank": rank[mention, rows],
        "match": activations.match[mention],
        "heat": (255 * heat).byte(),
    }
    found |= {} if teacher is None else {"teacher": teacher[mention, rows]}
    return {name: tensor.cpu().numpy() for name, tensor in found.items()}
