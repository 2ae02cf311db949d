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
from owd_core.detection.network import Classes, Network, Scored, Target
from owd_core.detection.settings import GroundingDinoSettings
from owd_core.features.extractor import ImageFeatures
from owd_core.memory.priors import Priors
from owd_core.memory.prompts import PromptEncoder, permitted, prompt_features
from owd_core.pretrained import runtime
from owd_core.pretrained.processors import load_processor


@dataclass(frozen=True)
class ChunkOutputs:
    """One image, searched for one chunk of the vocabulary."""

    first: QueryOutputs  # the encoder's, one for each of the model's own queries
    layers: list[QueryOutputs]  # the decoder's: its own queries, then the prompts
    sources: Tensor  # [q] the class that each query is kept to; -1 if it is free

    @property
    def own(self) -> int:
        return len(self.first.boxes)


def drop_duplicates(boxes: Tensor, scores: Tensor, own: int, duplicate_iou: float) -> Tensor:
    """Scores [q, k], zeroed for the weaker where a prompt and another query find the same object.

    The first `own` queries are the model's. They settle this among themselves, but cannot see the prompts.
    """
    same = (ops.box_iou(boxes, boxes[own:]) > duplicate_iou)[..., None]  # [q, p, 1]
    beaten = (same & (scores[own:] > scores[:, None])).any(1)
    beaten[own:] |= (same & (scores[own:] < scores[:, None])).any(0)
    return scores.masked_fill(beaten, 0)


class GroundingDinoNetwork(Network):
    competitive, pretrained = False, True

    def __init__(self, settings: GroundingDinoSettings) -> None:
        super().__init__()
        self.settings = settings
        self.model = GroundingModel(settings.model)
        processor = load_processor(GroundingDinoProcessor, settings.model)
        config, prompts = self.model.config, settings.prompts
        separators = self.model.net.model.special_tokens.tolist()
        self.chunks = Chunker(processor.tokenizer, separators, config.max_text_len)
        self.preprocess = processor.image_processor
        self.prompts = nn.ModuleList(
            PromptEncoder(config.d_model, config.d_model, prompts.sparse, prompts.dense)
            for _ in range(config.num_feature_levels)
        ).to(runtime.device())

    def stored(self) -> dict[str, Tensor]:
        frozen = tuple(f"model.net.{prefix}" for prefix in BACKBONES)
        return {name: value.detach() for name, value in self.named_parameters() if not name.startswith(frozen)}

    def see(self, images: Sequence[ImageFeatures]) -> Iterator[Pyramid]:
        """Later images are decoded and resized in the background."""
        with ThreadPoolExecutor() as decoders:
            for batch in decoders.map(lambda image: self.preprocess(image.pixels(), return_tensors="pt"), images):
                yield self.model.see(runtime.upload(batch["pixel_values"]))

    def decode(self, pyramid: Pyramid, chunk: Chunk, priors: Priors) -> ChunkOutputs:
        """Each anchor of the chunk's classes becomes one prompt on each scale."""
        pyramid, words = self.model.fuse(pyramid, chunk.ids)
        first = self.model.encoder_outputs(pyramid, words)
        here = torch.isin(priors.labels, chunk.labels)
        priors = Priors(*(column[here] for column in priors))
        starts, prompts = [first.boxes.detach()], []
        for level, (encoder, scale) in enumerate(zip(self.prompts, pyramid.maps(), strict=True)):
            prompts.append(encoder(scale, priors))
            starts.append(self.model.boxes_at(priors.anchors, prompt_features(scale, priors)[0], level))
        layers = self.model.decode(pyramid, words, torch.cat(starts), torch.cat(prompts))
        sources = chunk.labels.new_full((len(layers[0].boxes),), -1)
        if self.settings.prompts.label_constraint:
            sources[len(first.boxes) :] = priors.labels.repeat(len(self.prompts))
        return ChunkOutputs(first, layers, sources)

    @torch.no_grad()
    def score(self, image: ImageFeatures, classes: Classes) -> Scored:
        """A class scores the mean of its tokens' probabilities, and 0 on another chunk's boxes."""
        [pyramid], count = self.see([image]), len(classes.phrases)
        boxes, scores = pyramid.cells.new_zeros(0, 4), pyramid.cells.new_zeros(0, count)
        for chunk in self.chunks(classes.phrases, range(count)):
            decoded = self.decode(pyramid, chunk, image.priors)
            last = decoded.layers[-1]
            with runtime.autocast("fp32"):
                means = last.logits.sigmoid() @ chunk.shares(chunk.labels).T  # [q, k]
            means = means * permitted(decoded.sources, chunk.labels)
            found, widened = corners(last.boxes), means.new_zeros(len(means), count)
            widened[:, chunk.labels] = drop_duplicates(found, means, decoded.own, self.settings.duplicate_iou)
            boxes, scores = torch.cat([boxes, found]), torch.cat([scores, widened])
            if len(boxes) > self.settings.max_boxes:  # the best detections can only be on these boxes
                best = scores.amax(1).topk(self.settings.max_boxes).indices
                boxes, scores = boxes[best], scores[best]
        return Scored(boxes.clamp(0, 1) * boxes.new_tensor(image.size).repeat(2), scores)

    def loss(self, images: Sequence[ImageFeatures], targets: Sequence[Target], classes: Classes) -> dict[str, Tensor]:
        terms: dict[str, list[Tensor]] = defaultdict(list)
        for image, pyramid, target in zip(images, self.see(images), targets, strict=True):
            chunk = next(self.chunks(classes.phrases, _worth_teaching(target, image.priors)))
            decoded = self.decode(pyramid, chunk, image.priors)
            here = torch.isin(target.labels, chunk.labels)
            boxes = target.boxes[here] / target.boxes.new_tensor(image.size).repeat(2)
            centred = ops.box_convert(boxes, "xyxy", "cxcywh")
            truth = Target(centred, target.labels[here], target.weights[here], target.exhaustive)
            with runtime.autocast("fp32"):
                for prefix, outputs, sources in _groups(decoded):
                    for name, value in set_loss(outputs, sources, truth, chunk, self.model.config).items():
                        terms[prefix + name].append(value)
        return {name: torch.stack(values).sum() / len(images) for name, values in terms.items()}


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
