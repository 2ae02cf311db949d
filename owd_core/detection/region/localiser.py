"""The region detector's class-agnostic part: from features to queries, and from queries to boxes.

Queries come from its own dense head, from a pretrained proposer, and from the memory's anchors. They do not
attend to one another, so adding or removing any leaves the others' boxes as they were.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms

from owd_core.boxes import around, centres, iou, pool, sides
from owd_core.detection.region.batching import Batch, stack
from owd_core.detection.region.decoder import DecoderLayer
from owd_core.detection.region.neck import DenseHead, Neck, cell_centres
from owd_core.detection.settings import QuerySettings, RegionSettings
from owd_core.memory.prompts import PromptEncoder, sample

STRIDES = (1, 2)  # of the neck's two scales
FREE, PADDING = -1, -2  # in place of the class that a query came from


@dataclass(frozen=True)
class Dense:
    """A box from every point of both scales."""

    points: Tensor  # [p, 2]
    coarse: Tensor  # [p] whether it is of the second scale
    inside: Tensor  # [b, p] 0 on the batch's padding
    boxes: Tensor  # [b, p, 4]
    logits: Tensor  # [b, p] of its quality

    def candidates(self, batch: Batch, count: int, settings: QuerySettings) -> Tensor:
        """The best distinct boxes, followed by the pretrained proposer's, [b, q, 4]."""
        logits = self.logits.detach().masked_fill(self.inside == 0, -1e4)
        best, order = logits.topk(min(settings.points_per_query * count, logits.shape[1]))
        boxes = batch.clip(self.boxes.detach().take_along_dim(order[..., None], 1))
        kept = [row[nms(row, scores, settings.nms_iou)[:count]] for row, scores in zip(boxes, best, strict=True)]
        places = torch.arange(max(map(len, kept)), device=boxes.device)
        return torch.cat([torch.stack([row[places % len(row)] for row in kept]), batch.proposals], 1)


@dataclass(frozen=True)
class Queries:
    states: Tensor  # [b, q, w]
    boxes: Tensor  # [b, q, 4]
    seeds: Tensor  # [b, q, d] the features that each query looks for
    sources: Tensor  # [b, q] the class whose prototype made it, FREE or PADDING

    @staticmethod
    def join(parts: Sequence["Queries"]) -> "Queries":
        columns = zip(*((p.states.float(), p.boxes, p.seeds.float(), p.sources) for p in parts), strict=True)
        return Queries(*(torch.cat(column, 1) for column in columns))


@dataclass(frozen=True)
class LayerOutput:
    states: Tensor  # [b, q, w]
    boxes: Tensor  # [b, q, 4]
    logits: Tensor  # [b, q] of each box's IoU with an object


class Localiser(nn.Module):
    def __init__(self, features: int, settings: RegionSettings) -> None:
        super().__init__()
        channels, width, prompts = settings.neck.channels, settings.decoder.width, settings.prompts
        self.neck, self.dense, self.start = (
            Neck(features, settings.neck),
            DenseHead(channels),
            nn.Linear(channels, width),
        )
        self.layers = nn.ModuleList(DecoderLayer(channels, settings.decoder) for _ in range(settings.decoder.layers))
        self.prompts = nn.ModuleList(PromptEncoder(channels, width, prompts.sparse, prompts.dense) for _ in STRIDES)
        self.strength = nn.Linear(1, width, bias=False)

    def dense_proposals(self, scales: Sequence[Tensor], batch: Batch) -> Dense:
        parts = []
        for stride, scale in zip(STRIDES, scales, strict=True):
            points = cell_centres(scale.shape[1], scale.shape[2], stride, scale.device)
            inside = batch.inside[:, ::stride, ::stride].flatten(1).float()
            parts.append((points[None], inside, *self.dense(scale.flatten(1, 2), points, stride)))
        points, *others = (torch.cat(column, 1) for column in zip(*parts, strict=True))
        coarse = torch.arange(points.shape[1], device=points.device) >= scales[0].shape[1:3].numel()
        return Dense(points[0], coarse, *others)

    def queries(self, free: Tensor, scales: Sequence[Tensor], batch: Batch) -> Queries:
        """A query for each of the boxes `free` [b, q, 4], then one for each anchor on each scale."""
        states = self.start(_features_at(scales[0], centres(free), STRIDES[0]))
        seeds = F.normalize(pool(batch.unit, around(centres(free), sides(free) / 3)), dim=-1)
        parts = [Queries(states, free, seeds, torch.full(free.shape[:2], FREE, device=free.device))]
        if any(len(priors.labels) for priors in batch.priors):
            parts += self._prompted(scales, batch)
        return Queries.join(parts)

    def _prompted(self, scales: Sequence[Tensor], batch: Batch) -> list[Queries]:
        labels = stack([each.labels for each in batch.priors], PADDING)
        anchors = stack([each.anchors for each in batch.priors], 0.5) * batch.extents[:, None]
        strength = self.strength(4 * stack([each.cosines for each in batch.priors])[..., None] - 1)
        there = F.normalize(pool(batch.unit, around(anchors, torch.full_like(anchors, 2))), dim=-1)
        seeds = F.normalize(there + batch.prototypes.take_along_dim(labels.clamp(min=0)[..., None], 1), dim=-1)
        parts = []
        for stride, scale, encoder in zip(STRIDES, scales, self.prompts, strict=True):
            prompts = []
            for features, extent, priors in zip(scale.unbind(), batch.extents.tolist(), batch.priors, strict=True):
                columns, rows = (-(-side // stride) for side in extent)
                prompts.append(encoder(features[:rows, :columns].permute(2, 0, 1), priors))
            with torch.no_grad():
                boxes, _ = self.dense(_features_at(scale, anchors, stride), anchors, stride)
            parts.append(Queries(stack(prompts) + strength, batch.clip(boxes), seeds, labels))
        return parts

    def decode(self, queries: Queries, scales: Sequence[Tensor], batch: Batch) -> list[LayerOutput]:
        """The queries' states, boxes and quality after each decoder layer."""
        cosines = (queries.seeds @ batch.unit.flatten(1, 2).mT).unflatten(2, batch.unit.shape[1:3])
        states, boxes, outputs = queries.states, queries.boxes, []
        for layer in self.layers:
            outputs.append(LayerOutput(*layer(states, boxes, _hints(boxes, batch), scales[0], batch.unit, cosines)))
            states, boxes = outputs[-1].states, batch.clip(outputs[-1].boxes.detach())
        return outputs


def _features_at(scale: Tensor, points: Tensor, stride: int) -> Tensor:
    """[b, q, c] from a map [b, h, w, c], at points [b, q, 2] in cells of the finest scale."""
    extent = stride * points.new_tensor([scale.shape[2], scale.shape[1]])
    return sample(scale.permute(0, 3, 1, 2), (points / extent)[:, None])[:, :, 0].mT


def _hints(boxes: Tensor, batch: Batch) -> Tensor:
    """A box's size, and how far the pretrained proposer agrees with it, loosely and closely."""
    overlaps = F.pad(iou(boxes, batch.proposals), (0, 1))
    objectness = F.pad(batch.objectness, (0, 1))[:, None]
    agreement = [(overlaps**2 * objectness).amax(2), (overlaps**4 * objectness**8).amax(2)]
    return torch.cat([sides(boxes).clamp(min=0.25).log() / 4, torch.stack(agreement, -1)], -1)
