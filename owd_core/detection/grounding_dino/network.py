"""LLMDet or MM-Grounding-DINO, with memory prompts as extra queries of its decoder."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision import ops
from transformers import GroundingDinoProcessor

from owd_core.detection.grounding_dino.loss import corners, set_loss
from owd_core.detection.grounding_dino.model import BACKBONES, GroundingModel, Pyramid, QueryOutputs
from owd_core.detection.grounding_dino.text import Chunk, Chunker
from owd_core.detection.network import Classes, ImageFeatures, Network, Scored, Target
from owd_core.memory.priors import Priors
from owd_core.memory.prompts import PromptEncoder, permitted, prompt_features
from owd_core.params import Params
from owd_core.pretrained import runtime
from owd_core.pretrained.processors import load_processor

SAME_OBJECT_IOU = 0.7


@dataclass(frozen=True)
class ChunkOutputs:
    """One image, searched for one chunk of the vocabulary."""

    first: QueryOutputs  # the encoder's, one for each of the model's own queries
    layers: list[QueryOutputs]  # the decoder's: its own queries, then the prompts
    sources: Tensor  # [q] the class that each query is kept to; -1 if it is free

    @property
    def own(self) -> int:
        return len(self.first.boxes)


def drop_duplicates(boxes: Tensor, scores: Tensor, own: int) -> Tensor:
    """Scores [q, k], zeroed for the weaker where a prompt and another query find the same object.

    The first `own` queries are the model's. They settle this among themselves, but cannot see the prompts.
    """
    same = (ops.box_iou(boxes, boxes[own:]) > SAME_OBJECT_IOU)[..., None]  # [q, p, 1]
    beaten = (same & (scores[own:] > scores[:, None])).any(1)
    beaten[own:] |= (same & (scores[own:] < scores[:, None])).any(0)
    return scores.masked_fill(beaten, 0)


class GroundedNetwork(Network):
    overlap = 1.0  # the pretrained detector suppresses nothing; `drop_duplicates` sees to the prompts

    def __init__(self, params: Params) -> None:
        super().__init__()
        assert params.train.pretrained
        self.model = GroundingModel(params.train.pretrained)
        processor = load_processor(GroundingDinoProcessor, params.train.pretrained)
        config, memory = self.model.config, params.memory
        separators = self.model.net.model.special_tokens.tolist()
        self.chunks = Chunker(processor.tokenizer, separators, config.max_text_len)
        self.preprocess = processor.image_processor
        self.prompts = nn.ModuleList(
            PromptEncoder(config.d_model, config.d_model, memory.sparse, memory.dense)
            for _ in range(config.num_feature_levels)
        ).to(runtime.device())
        self.label_constraint = memory.label_constraint
        self.keep = params.predict.max_detections

    def stored(self) -> dict[str, Tensor]:
        frozen = tuple(f"model.net.{prefix}" for prefix in BACKBONES)
        return {name: value.detach() for name, value in self.named_parameters() if not name.startswith(frozen)}

    def see(self, views: Sequence[ImageFeatures]) -> Iterator[Pyramid]:
        """Later images are decoded and resized in the background."""
        with ThreadPoolExecutor() as decoders:
            for batch in decoders.map(lambda view: self.preprocess(view.image(), return_tensors="pt"), views):
                yield self.model.see(runtime.upload(batch["pixel_values"]))

    def decode(self, image: Pyramid, chunk: Chunk, priors: Priors) -> ChunkOutputs:
        """Each anchor of the chunk's classes becomes one prompt on each scale."""
        image, words = self.model.fuse(image, chunk.ids)
        first = self.model.encoder_outputs(image, words)
        here = torch.isin(priors.labels, chunk.labels)
        priors = Priors(priors.anchors[here], priors.labels[here], priors.cosines[here], priors.heat[here])
        starts, prompts = [first.boxes.detach()], []
        for level, (encoder, features) in enumerate(zip(self.prompts, image.maps(), strict=True)):
            prompts.append(encoder(features, priors))
            starts.append(self.model.boxes_at(priors.anchors, prompt_features(features, priors)[0], level))
        layers = self.model.decode(image, words, torch.cat(starts), torch.cat(prompts))
        sources = chunk.labels.new_full((len(layers[0].boxes),), -1)
        if self.label_constraint:
            sources[len(first.boxes) :] = priors.labels.repeat(len(self.prompts))
        return ChunkOutputs(first, layers, sources)

    @torch.no_grad()
    def score(self, view: ImageFeatures, classes: Classes) -> Scored:
        """A class scores the mean of its tokens' probabilities, and 0 on another chunk's boxes."""
        [image], count = self.see([view]), len(classes.phrases)
        boxes, scores = image.cells.new_zeros(0, 4), image.cells.new_zeros(0, count)
        for chunk in self.chunks(classes.phrases, range(count)):
            decoded = self.decode(image, chunk, view.priors)
            last = decoded.layers[-1]
            with runtime.autocast("fp32"):
                means = last.logits.sigmoid() @ chunk.shares(chunk.labels).T  # [q, k]
            means = means * permitted(decoded.sources, chunk.labels)
            found, widened = corners(last.boxes), means.new_zeros(len(means), count)
            widened[:, chunk.labels] = drop_duplicates(found, means, decoded.own)
            boxes, scores = torch.cat([boxes, found]), torch.cat([scores, widened])
            if len(boxes) > self.keep:  # the best detections can only be on these boxes
                best = scores.amax(1).topk(self.keep).indices
                boxes, scores = boxes[best], scores[best]
        return Scored(boxes.clamp(0, 1) * boxes.new_tensor(view.size).repeat(2), scores)

    def loss(self, views: Sequence[ImageFeatures], targets: Sequence[Target], classes: Classes) -> dict[str, Tensor]:
        terms: dict[str, list[Tensor]] = defaultdict(list)
        for view, image, target in zip(views, self.see(views), targets, strict=True):
            chunk = next(self.chunks(classes.phrases, _worth_teaching(target, view.priors)))
            decoded = self.decode(image, chunk, view.priors)
            here = torch.isin(target.labels, chunk.labels)
            boxes = target.boxes[here] / target.boxes.new_tensor(view.size).repeat(2)
            centred = ops.box_convert(boxes, "xyxy", "cxcywh")
            truth = Target(centred, target.labels[here], target.weights[here], target.exhaustive)
            with runtime.autocast("fp32"):
                for prefix, outputs, sources in _groups(decoded):
                    for name, value in set_loss(outputs, sources, truth, chunk, self.model.config).items():
                        terms[prefix + name].append(value)
        return {name: torch.stack(values).sum() / len(views) for name, values in terms.items()}


def _worth_teaching(target: Target, priors: Priors) -> list[int]:
    """All classes, shuffled within ranks: boxed, absent yet recalled by the memory, absent, unlabelled."""
    absent, recalled = target.exhaustive.cpu(), priors.labels.cpu()
    ranks = torch.where(absent, 2.0, 3.0)
    ranks[recalled[absent[recalled]]] = 1.0
    ranks[target.labels.cpu()] = 0.0
    return (ranks + torch.rand(len(ranks))).argsort().tolist()


def _groups(decoded: ChunkOutputs) -> Iterator[tuple[str, QueryOutputs, Tensor]]:
    """The sets of queries that are each matched to all the boxes.

    Prompts are matched apart. Otherwise the model's own queries would be taught to miss whatever a prompt,
    which they cannot see, happened to find.
    """
    own, sources = decoded.own, decoded.sources
    yield "encoder_", decoded.first, sources[:own]
    for layer in decoded.layers:
        yield "", layer[:own], sources[:own]
        yield "prompt_", layer[own:], sources[own:]
