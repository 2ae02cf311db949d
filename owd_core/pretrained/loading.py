"""The pretrained models that the parameters name. Each is imported and loaded when it is first used."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from owd_core.errors import OwdError
from owd_core.params import Params, Precision
from owd_core.pretrained import weights

if TYPE_CHECKING:
    from torch import Tensor

    from owd_core.pretrained.name_bank import NameBank
    from owd_core.pretrained.patches import PatchEncoder
    from owd_core.pretrained.roles import Captioner, Embedder, Proposer
    from owd_core.pretrained.teacher import Teacher


class ZeroShotSettings(Struct, frozen=True):
    """How the teacher's cosines become probabilities."""

    sharpness: float = 80.0
    margin: float = 3.0  # logits by which a name that was not asked for must win: lower is stricter
    synonym_cosine: float = 0.975  # such a name this near to a class is that class, and does not compete
    sure_objectness: float = 0.85  # a proposal this sure takes its cells from a larger one around it
    neighbour_sharpness: float = 10.0  # a box's probabilities are averaged with others' by exp(this * their cosine)


class Backbones(Struct, frozen=True):
    """The frozen models that a detector runs, each as `NAME_OR_FOLDER@REVISION`, and how they are run."""

    precision: Precision
    patches: str | None  # None: nothing was trained on them
    cells: int
    embedder: str
    words: str | None
    caption: str | None  # None: the teacher picks from the built-in lists
    max_names: int
    proposals: str | None
    keep: int
    teacher_cells: int  # 0: the embedder does not serve as a teacher
    templates: tuple[str, ...] = ("a photo of a {}.",)  # further prompts gain nothing, and each costs a pass

    @staticmethod
    def of(params: Params) -> Backbones:
        return Backbones(
            *(params.precision, params.patches.model, params.patches.cells, params.embedder.model, params.align.words),
            *(params.caption.model, params.caption.max_names, params.proposals.pretrained, params.proposals.keep),
            params.embedder.cells,
        )


class Pretrained:
    """A model's own files say which adapter it gets, so any role can be swapped by name alone."""

    def __init__(self, backbones: Backbones) -> None:
        self.backbones = backbones

    @cached_property
    def patch_encoder(self) -> PatchEncoder:
        from owd_core.pretrained.patches import PatchEncoder

        assert self.backbones.patches
        return PatchEncoder(self.backbones.patches, self.backbones.cells, self.backbones.precision)

    @property
    def embeds_images(self) -> bool:
        return bool(weights.open_clip_config(self.backbones.embedder))

    @cached_property
    def teaches(self) -> bool:
        """Whether the embedder pools by attention, as SigLIP does, and so can embed boxes."""
        vision = weights.open_clip_config(self.backbones.embedder).get("model_cfg", {}).get("vision_cfg", {})
        return bool(self.backbones.teacher_cells) and (vision.get("timm_pool"), vision.get("timm_proj")) == (
            "map",
            "none",
        )

    @cached_property
    def teacher(self) -> Teacher:
        from owd_core.pretrained.teacher import Teacher

        return Teacher(self.backbones.embedder, self.backbones.teacher_cells, self.backbones.precision)

    @cached_property
    def bank(self) -> NameBank:
        from owd_core.pretrained.name_bank import NameBank

        return NameBank.of(self.embedder)

    @cached_property
    def embedder(self) -> Embedder:
        if self.embeds_images:
            from owd_core.pretrained.open_clip import OpenClipEmbedder

            return OpenClipEmbedder(self.backbones.embedder, self.backbones.precision, self.backbones.templates)
        from owd_core.pretrained.sentences import SentenceEmbedder

        return SentenceEmbedder(self.backbones.embedder)

    def name_vectors(self, names: Sequence[str]) -> Tensor:
        """E_text [n, e] of names. Built-in ones come from the bank if that is at hand, and need no text model."""
        import torch

        known = self.bank.by_name if "bank" in vars(self) else {}
        others = [name for name in names if name not in known]
        vectors = dict(zip(others, self.embedder.names(others), strict=True)) if others else {}
        return torch.stack([vectors[name] if name in vectors else known[name] for name in names])

    @cached_property
    def words(self) -> Embedder:
        """The source of the word vectors that V2L maps regions to."""
        from owd_core.pretrained.sentences import SentenceEmbedder

        reference = self.backbones.words
        return SentenceEmbedder(reference, static=True) if reference else self.embedder

    @cached_property
    def captioner(self) -> Captioner:
        reference, precision, max_names = self.backbones.caption, self.backbones.precision, self.backbones.max_names
        assert reference
        if weights.is_endpoint(reference):
            from owd_core.pretrained.endpoint import EndpointCaptioner

            return EndpointCaptioner(reference, max_names)
        kinds = weights.config(reference).get("architectures") or []
        if any(kind.endswith("ForImageClassification") for kind in kinds):
            from owd_core.pretrained.tagger import Tagger

            return Tagger(reference, precision, max_names)
        from owd_core.pretrained.vlm import VlmCaptioner

        return VlmCaptioner(reference, precision, max_names)

    @cached_property
    def proposer(self) -> Proposer | None:
        reference, keep = self.backbones.proposals, self.backbones.keep
        if reference is None:
            return None
        kind = weights.config(reference).get("model_type")
        if kind == "detr":
            from owd_core.pretrained.detr import DetrProposer

            return DetrProposer(reference, self.backbones.precision, keep)
        if kind == "owlv2":
            from owd_core.pretrained.owl import OwlProposer

            return OwlProposer(reference, self.backbones.precision, keep)
        raise OwdError(f"proposals.pretrained {reference} is a {kind} model. Name a DETR or an OWLv2, or null.")
