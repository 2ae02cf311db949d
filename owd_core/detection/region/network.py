"""The region detector: a light decoder on frozen patch features, with V2L in place of a class layer."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import nms

from owd_core.alignment.v2l import log_probabilities
from owd_core.boxes import around, cells_per_pixel, centres, pool, pool_unclaimed, sides
from owd_core.detection.network import Classes, ImageFeatures, Network, Scored, Target
from owd_core.detection.region import losses
from owd_core.detection.region.batching import Batch, BatchTargets
from owd_core.detection.region.decoder import WIDTH
from owd_core.detection.region.head import UNADAPTED, RegionHead
from owd_core.detection.region.localiser import FREE, PADDING, LayerOutput, Localiser, Queries
from owd_core.memory.prompts import permitted
from owd_core.params import Params
from owd_core.pretrained.roles import Proposals

OWN_QUERIES, PROPOSAL_OVERLAP = 150, 0.8
CANDIDATES_IN_TRAINING, DRAWN, SHAKEN = 50, 40, 20  # per image, besides the prompts
# How often an image's looks are hidden, so that boxes must be found from affinities, which hold for any class:
# where every class is boxed, and where some are not.
BLIND_SHARES = (0.1, 0.5)
OBJECTNESS_POWER, SURE = 2, 0.85  # of the pretrained proposer's objectness


class Scoring(NamedTuple):
    softening: float  # the head is surer on the photos that it learned from than it should be on others
    unadapted: float
    quality_power: float


OWN, BORROWED = Scoring(0.55, UNADAPTED, 1.5), Scoring(0.8, UNADAPTED / 2, 0.8)


class RegionNetwork(Network):
    overlap, competitive = 0.5, True
    localises: Tensor  # whether it has been trained on any box

    def __init__(self, params: Params, features: int, words: int) -> None:
        super().__init__()
        self.background_weight, self.constrained = (params.train.background_weight, params.memory.label_constraint)
        self.searches = params.proposals.selective_search
        self.localiser, self.head = Localiser(features, params.memory), RegionHead(features, words)
        self.register_buffer("localises", torch.tensor(False))

    def loss(self, views: Sequence[ImageFeatures], targets: Sequence[Target], classes: Classes) -> dict[str, Tensor]:
        batch, truth = Batch.of(views), BatchTargets.of(views, targets)
        complete = truth.exhaustive.all(1)
        blind = torch.rand(len(views), device=complete.device) < torch.where(complete, *BLIND_SHARES)
        scales = self.localiser.neck(batch, blind)
        dense = self.localiser.survey(scales, batch)
        terms = losses.dense_losses(dense, truth)

        free = _draw_queries(dense.candidates(batch, CANDIDATES_IN_TRAINING), truth, batch)
        queries = self.localiser.queries(free, views, scales, batch)
        real = queries.sources != PADDING
        sources = queries.sources if self.constrained else torch.full_like(queries.sources, FREE)
        allowed = permitted(sources, truth.labels[:, None]) & real[..., None]
        # A miss is known to be one where every class that the query may say is boxed in full.
        known = real & torch.where(sources < 0, complete[:, None], truth.exhaustive.gather(1, sources.clamp(min=0)))
        match = losses.Match.of(queries.boxes, truth, allowed)
        for layer, decoded in enumerate(self.localiser.decode(queries, scales, batch), 1):
            terms[f"box_{layer}"] = losses.refinement_loss(decoded.boxes, match)
            boxes = batch.clip(decoded.boxes.detach())
            match = losses.Match.of(boxes, truth, allowed)
            terms[f"quality_{layer}"] = losses.overlap_loss(decoded.logits, match, known)

        if classes.taught is not None:
            regions = pool(batch.grid, boxes, centred=True)
            logits = self.head(regions, decoded.states, batch.prototypes, classes)
            doubt = self.head.doubt(regions, classes.words, truth.exhaustive)
            background = self.background_weight * real * (1 - doubt)
            terms["class"] = losses.class_loss(logits, losses.Match.of(boxes, truth), truth, classes.taught, background)
        return terms

    def score(self, view: ImageFeatures, classes: Classes) -> Scored:
        """Its own boxes, then the pretrained proposer's as they came, for where those are the better ones."""
        scale = cells_per_pixel(view.size, view.grid)

        def probabilities(regions: Tensor, states: Tensor, scoring: Scoring) -> Tensor:
            logits = self.head(regions[None], states[None], view.prototypes[None], classes, scoring.unadapted)[0]
            return log_probabilities(scoring.softening * logits)[:, :-1].exp()

        borrowed = view.proposals
        if not self.localises:
            borrowed = borrowed if len(borrowed.boxes) else self.propose(view)
            regions = pool(view.grid, borrowed.boxes * scale, centred=True)
            scores = probabilities(regions, view.grid.new_zeros(1, WIDTH), OWN)
            return Scored(borrowed.boxes, scores * borrowed.objectness[:, None])
        queries, decoded = self._look(view)
        boxes, states, sources = decoded.boxes[0], decoded.states[0], queries.sources[0]
        quality = decoded.logits[0, :, None].sigmoid()
        scores = probabilities(pool(view.grid, boxes, centred=True), states, OWN) * quality**OWN.quality_power
        if self.constrained:  # after the softmax, so that a prompt on another class's object still loses to it
            scores = scores * permitted(sources, torch.arange(scores.shape[1], device=scores.device))
        last = int((sources == FREE).sum())
        theirs = slice(last - len(borrowed.boxes), last)
        regions = pool_unclaimed(view.grid, borrowed.boxes * scale, borrowed.objectness > SURE)
        weights = borrowed.objectness[:, None] ** OBJECTNESS_POWER * quality[theirs] ** BORROWED.quality_power
        their_scores = probabilities(regions, states[theirs], BORROWED) * weights
        return Scored(
            torch.cat([boxes / scale, borrowed.boxes]), torch.cat([scores, their_scores]), len(borrowed.boxes)
        )

    def propose(self, view: ImageFeatures) -> Proposals:
        """Class-agnostic boxes besides the pretrained proposer's: learned ones, and those of selective search."""
        found = [Proposals.none()]
        if self.localises:
            decoded = self._look(view)[1]
            boxes, quality = (decoded.boxes[0] / cells_per_pixel(view.size, view.grid), decoded.logits[0].sigmoid())
            order = nms(boxes, quality, PROPOSAL_OVERLAP)
            found.append(Proposals(boxes[order], quality[order]))
        if self.searches is True or (self.searches == "auto" and not self.localises and not len(view.proposals.boxes)):
            from owd_core.pretrained.selective_search import selective_search

            found += selective_search([view.image()])
        where = view.grid.device
        return Proposals(
            torch.cat([p.boxes.to(where) for p in found]), torch.cat([p.objectness.to(where) for p in found])
        )

    def _look(self, view: ImageFeatures) -> tuple[Queries, LayerOutput]:
        batch = Batch.of([view])
        scales = self.localiser.neck(batch)
        free = self.localiser.survey(scales, batch).candidates(batch, OWN_QUERIES)
        queries = self.localiser.queries(free, [view], scales, batch)
        decoded = self.localiser.decode(queries, scales, batch)[-1]
        return queries, LayerOutput(decoded.states, batch.clip(decoded.boxes), decoded.logits)


def _draw_queries(candidates: Tensor, truth: BatchTargets, batch: Batch) -> Tensor:
    """A few boxes to train on: candidates, those near an object more often, and shaken copies of the objects."""
    near = losses.Match.of(candidates, truth).weights > 0
    chosen = (torch.rand(near.shape, device=near.device) + 0.4 * near).topk(min(DRAWN, near.shape[1])).indices
    objects = truth.boxes.take_along_dim(torch.multinomial(truth.weights + 1e-9, SHAKEN, True)[..., None], 1)
    shift, stretch = torch.randn_like(objects).chunk(2, -1)
    shaken = around(centres(objects) + 0.14 * shift * sides(objects), sides(objects) * (0.3 * stretch).exp())
    return torch.cat([candidates.take_along_dim(chosen[..., None], 1), batch.clip(shaken)], 1)
