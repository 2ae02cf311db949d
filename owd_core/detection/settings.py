"""The architecture and scoring of each kind of network. A model folder stores these, so defaults may change."""

from enum import IntEnum
from typing import Literal

from msgspec import Struct

from owd_core.params import Params


class NeckSettings(Struct, frozen=True):
    channels: int = 128
    reaches: tuple[int, ...] = (1, 2, 4)  # cells at which affinities are taken, in each of eight directions
    dropout: float = 0.2


class DecoderSettings(Struct, frozen=True):
    layers: int = 2
    width: int = 192
    sampled_channels: int = 24
    feature_points: int = 7  # on each side of the lattice over a box
    affinity_points: int = 12
    feature_reach: float = 1.3  # the lattice's side, in sides of the box
    affinity_reach: float = 1.8


class HeadSettings(Struct, frozen=True):
    adapter_width: int = 256
    adapter_dropout: float = 0.2
    # Where the four learned scalars start, and how far a unit step moves each: the log of V2L's sharpness, the
    # bias against background, the weight of a prototype, and the cosine at which a prototype starts to help.
    starts: tuple[float, ...] = (0.0, -4.0, 10.0, 0.25)
    steps: tuple[float, ...] = (1.0, 10.0, 30.0, 1.0)
    # Training leans on names, which fit its own photos too well. Users vouch for examples, so a prototype made
    # of them gets this further weight, and helps from this cosine on.
    few_shot_weight: float = 20.0
    few_shot_cosine: float = 0.38


class QuerySettings(Struct, frozen=True):
    count: int = 150  # the dense head's boxes that are decoded: more find more, and take longer
    points_per_query: int = 10  # considered before suppression
    nms_iou: float = 0.6
    proposal_nms_iou: float = 0.8  # among decoded boxes that are handed to mining


class Scoring(Struct, frozen=True):
    """score = softmax(softening * logits) * predicted IoU ** quality_power"""

    softening: float  # the head is surer on the photos that it learned from than it should be on others
    unadapted: float  # the share of V2L alone, as the adapter forgets some of what captions taught
    quality_power: float


class PromptSettings(Struct, frozen=True):
    sparse: bool = True
    dense: bool = True
    label_constraint: bool = True


class RegionSettings(Struct, frozen=True, tag="region"):
    prompts: PromptSettings = PromptSettings()
    selective_search: bool | Literal["auto"] = "auto"
    neck: NeckSettings = NeckSettings()
    decoder: DecoderSettings = DecoderSettings()
    head: HeadSettings = HeadSettings()
    queries: QuerySettings = QuerySettings()
    own: Scoring = Scoring(0.55, 0.5, 1.5)
    external: Scoring = Scoring(0.8, 0.25, 0.8)  # of the pretrained proposer's boxes
    objectness_power: float = 2
    sure_objectness: float = 0.85  # an external box this sure takes its cells from a larger one around it
    nms_iou: float = 0.5


class GroundingDinoSettings(Struct, frozen=True, tag="grounding_dino"):
    model: str
    prompts: PromptSettings = PromptSettings()
    max_boxes: int = 300  # kept from one chunk of the vocabulary to the next
    duplicate_iou: float = 0.7  # between a prompt's box and another query's
    nms_iou: float = 1.0  # its own queries settle duplicates among themselves


class ProposalSettings(Struct, frozen=True, tag="proposals"):
    """No trained network: the pretrained proposer finds the boxes, and the teacher names them."""

    nms_iou: float = 0.5


NetworkSettings = RegionSettings | GroundingDinoSettings | ProposalSettings


class Supervision(IntEnum):
    """What training had of a class."""

    BOXED, MINED, UNSEEN = range(3)


class ClassScoring(Struct, frozen=True):
    """How the classes of one kind of supervision are scored."""

    teacher_weight: float  # in the geometric mean of the network's score and the teacher's
    fusion_weight: float  # of the pretrained proposer's boxes, against the network's own
    exponent: float = 1.0  # on the final score, so that one threshold suits every kind


DEFAULT_SCORING = ClassScoring(0.45, 0.65), ClassScoring(0.5, 0.8), ClassScoring(0.65, 0.5)


class PostProcessing(Struct, frozen=True):
    max_detections: int | None  # per image; None: all that suppression leaves
    lowest_score: float = 1e-4
    pairs_per_detection: int = 6  # of a box and a class, considered before suppression
    voting_iou: float = 0.75
    part_share: float = 0.8  # a box this far inside a better one of its class keeps `part_weight` of its score
    part_weight: float = 0.4


def region_settings(params: Params) -> RegionSettings:
    prompts = PromptSettings(params.memory.sparse, params.memory.dense, params.memory.label_constraint)
    return RegionSettings(prompts, params.proposals.selective_search)


def network_settings(params: Params) -> NetworkSettings:
    region = region_settings(params)
    if params.train.pretrained is None:
        return region
    return GroundingDinoSettings(params.train.pretrained, region.prompts, params.predict.max_detections)
