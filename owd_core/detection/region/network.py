"""The region detector: a light decoder on frozen patch features, with V2L in place of a class layer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torchvision.ops import nms

from owd_core.alignment.v2l import V2L, log_probabilities
from owd_core.boxes import around, cells_per_pixel, centres, pool, pool_unclaimed, sides
from owd_core.detection.network import Classes, Network, Scored, Target
from owd_core.detection.region import losses
from owd_core.detection.region.batching import Batch, BatchTargets, Inputs
from owd_core.detection.region.head import RegionHead
from owd_core.detection.region.imprint import imprints
from owd_core.detection.region.localiser import FREE, PADDING, LayerOutput, Localiser, Queries
from owd_core.detection.region.losses import ASSIGNMENT
from owd_core.detection.settings import RegionSettings, Scoring
from owd_core.features.extractor import ImageFeatures
from owd_core.memory.entries import Entries
from owd_core.memory.prompts import permitted
from owd_core.pretrained.roles import Proposals


class RegionNetwork(Network):
    competitive, pretrained = True, False
    localises: Tensor  # whether it has been trained on any box

    def __init__(self, settings: RegionSettings, v2l: V2L) -> None:
        super().__init__()
        self.settings = settings
        self.localiser = Localiser(v2l.linear.in_features, settings)
        self.head = RegionHead(v2l, settings.decoder.width, settings.head)
        self.register_buffer("localises", torch.tensor(False))

    def forward(self, inputs: Inputs, words: Tensor, few_shot: Tensor | None = None) -> tuple[Tensor, ...]:
        """Its own boxes [q, 4] in cells; then scores [q + p, c] and objectness of those and of the proposals."""
        settings, grid = self.settings, inputs.grid

        def probabilities(regions: Tensor, states: Tensor, scoring: Scoring) -> Tensor:
            logits = self.head(regions[None], states[None], inputs.prototypes[None], words, few_shot, scoring.unadapted)
            return log_probabilities(scoring.softening * logits[0])[:, :-1].exp()

        if not self.localises:
            regions, states = pool(grid, inputs.proposals, centred=True), grid.new_zeros(1, settings.decoder.width)
            scores = probabilities(regions, states, settings.own) * inputs.objectness[:, None]
            return inputs.proposals[:0], scores, inputs.objectness
        queries, output = self._localise(inputs)
        boxes, states, sources = output.boxes[0], output.states[0], queries.sources[0]
        quality = output.logits[0, :, None].sigmoid()
        scores = probabilities(pool(grid, boxes, centred=True), states, settings.own)
        scores = scores * quality**settings.own.quality_power
        if settings.prompts.label_constraint:  # after the softmax, so a prompt on another class's object loses to it
            scores = scores * permitted(sources, torch.arange(scores.shape[1], device=scores.device))
        last = int((sources == FREE).sum())
        external = slice(last - len(inputs.proposals), last)
        regions = pool_unclaimed(grid, inputs.proposals, inputs.objectness > settings.sure_objectness)
        weights = inputs.objectness[:, None] ** settings.objectness_power
        weights = weights * quality[external] ** settings.external.quality_power
        scores = torch.cat([scores, probabilities(regions, states[external], settings.external) * weights])
        own = quality[:, 0] ** settings.own.quality_power
        return boxes, scores, torch.cat([own, inputs.objectness**settings.objectness_power])

    def score(self, image: ImageFeatures, classes: Classes) -> Scored:
        if not self.localises and not len(image.proposals.boxes):
            image = replace(image, proposals=self.propose(image))
        boxes, scores, objectness = self(Inputs.of(image), classes.words, classes.few_shot)
        external = image.proposals.boxes
        boxes = torch.cat([boxes / cells_per_pixel(image.size, image.grid), external])
        return Scored(boxes, scores, len(external), objectness)

    def propose(self, image: ImageFeatures) -> Proposals:
        """Class-agnostic boxes besides the pretrained proposer's: learned ones, and those of selective search."""
        found, search = [Proposals.none()], self.settings.selective_search
        if self.localises:
            output = self._localise(Inputs.of(image))[1]
            boxes, quality = output.boxes[0] / cells_per_pixel(image.size, image.grid), output.logits[0].sigmoid()
            order = nms(boxes, quality, self.settings.queries.proposal_nms_iou)
            found.append(Proposals(boxes[order], quality[order]))
        if search is True or (search == "auto" and not self.localises and not len(image.proposals.boxes)):
            from owd_core.pretrained.selective_search import selective_search

            found += selective_search([image.pixels()])
        where = image.grid.device
        return Proposals(
            torch.cat([p.boxes.to(where) for p in found]), torch.cat([p.objectness.to(where) for p in found])
        )

    def loss(self, images: Sequence[ImageFeatures], targets: Sequence[Target], classes: Classes) -> dict[str, Tensor]:
        batch, truth = Batch.of([*map(Inputs.of, images)]), BatchTargets.of(images, targets)
        complete = truth.exhaustive.all(1)
        dropped = torch.rand(len(images), device=complete.device) < torch.where(complete, *ASSIGNMENT.feature_dropout)
        scales = self.localiser.neck(batch, dropped)
        dense = self.localiser.dense_proposals(scales, batch)
        terms = losses.dense_losses(dense, truth)

        free = _draw_queries(dense.candidates(batch, ASSIGNMENT.candidates, self.settings.queries), truth, batch)
        queries = self.localiser.queries(free, scales, batch)
        real = queries.sources != PADDING
        sources = queries.sources if self.settings.prompts.label_constraint else torch.full_like(queries.sources, FREE)
        allowed = permitted(sources, truth.labels[:, None]) & real[..., None]
        # A miss is known to be one where every class that the query may say is boxed in full.
        known = real & torch.where(sources < 0, complete[:, None], truth.exhaustive.gather(1, sources.clamp(min=0)))
        match = losses.Match.of(queries.boxes, truth, allowed)
        for layer, output in enumerate(self.localiser.decode(queries, scales, batch), 1):
            terms[f"box_{layer}"] = losses.refinement_loss(output.boxes, match)
            boxes = batch.clip(output.boxes.detach())
            match = losses.Match.of(boxes, truth, allowed)
            terms[f"quality_{layer}"] = losses.overlap_loss(output.logits, match, known)

        if classes.seen is not None:
            regions = pool(batch.grid, boxes, centred=True)
            logits = self.head(regions, output.states, batch.prototypes, classes.words)
            unlabelled = self.head.unlabelled_probability(regions, classes.words, truth.exhaustive)
            background = self.background_weight * real * (1 - unlabelled)
            terms["class"] = losses.class_loss(logits, losses.Match.of(boxes, truth), truth, classes.seen, background)
        return terms

    def imprints(self, words: Tensor, trained: Entries, examples: Entries) -> Tensor:
        return imprints(self.head, words, trained, examples, self.settings.own.unadapted)

    def mark_trained(self) -> None:
        self.localises.fill_(True)

    def warm_start(self, file: Path) -> None:
        self.load(file)

    def _localise(self, inputs: Inputs) -> tuple[Queries, LayerOutput]:
        batch, settings = Batch.of([inputs]), self.settings.queries
        scales = self.localiser.neck(batch)
        free = self.localiser.dense_proposals(scales, batch).candidates(batch, settings.count, settings)
        queries = self.localiser.queries(free, scales, batch)
        output = self.localiser.decode(queries, scales, batch)[-1]
        return queries, replace(output, boxes=batch.clip(output.boxes))


def _draw_queries(candidates: Tensor, truth: BatchTargets, batch: Batch) -> Tensor:
    """A few boxes to train on: candidates, those near an object more often, and jittered copies of the objects."""
    near = losses.Match.of(candidates, truth).weights > 0
    odds = torch.rand(near.shape, device=near.device) + 0.4 * near
    chosen = odds.topk(min(ASSIGNMENT.drawn, near.shape[1])).indices
    rows = torch.multinomial(truth.weights + 1e-9, ASSIGNMENT.jittered, True)
    objects = truth.boxes.take_along_dim(rows[..., None], 1)
    shift, stretch = torch.randn_like(objects).chunk(2, -1)
    jittered = around(centres(objects) + 0.14 * shift * sides(objects), sides(objects) * (0.3 * stretch).exp())
    return torch.cat([candidates.take_along_dim(chosen[..., None], 1), batch.clip(jittered)], 1)
