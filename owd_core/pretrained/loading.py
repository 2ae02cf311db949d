"""The pretrained models that the parameters name. Each is imported and loaded when it is first used."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from owd_core.errors import OwdError
from owd_core.params import Params, Precision
from owd_core.pretrained import weights

if TYPE_CHECKING:
    from owd_core.pretrained.patches import PatchEncoder
    from owd_core.pretrained.roles import Captioner, Embedder, Proposer


class Backbones(Struct, frozen=True):
    """The frozen models that a detector runs, each as `NAME_OR_FOLDER@REVISION`, and how they are run."""

    precision: Precision
    patches: str
    cells: int
    embedder: str
    words: str | None
    caption: str
    max_names: int
    proposals: str | None
    keep: int

    @staticmethod
    def of(params: Params) -> Backbones:
        return Backbones(
            *(params.precision, params.patches.model, params.patches.cells, params.embedder.model, params.align.words),
            *(params.caption.model, params.caption.max_names, params.proposals.pretrained, params.proposals.keep),
        )


class Pretrained:
    """A model's own files say which adapter it gets, so any role can be swapped by name alone."""

    def __init__(self, backbones: Backbones) -> None:
        self.backbones = backbones

    @cached_property
    def patch_encoder(self) -> PatchEncoder:
        from owd_core.pretrained.patches import PatchEncoder

        return PatchEncoder(self.backbones.patches, self.backbones.cells, self.backbones.precision)

    @property
    def embeds_images(self) -> bool:
        return (weights.resolve(self.backbones.embedder) / "open_clip_config.json").exists()

    @cached_property
    def embedder(self) -> Embedder:
        if self.embeds_images:
            from owd_core.pretrained.open_clip import OpenClipEmbedder

            return OpenClipEmbedder(self.backbones.embedder, self.backbones.precision)
        from owd_core.pretrained.sentences import SentenceEmbedder

        return SentenceEmbedder(self.backbones.embedder)

    @cached_property
    def words(self) -> Embedder:
        """The source of the word vectors that V2L maps regions to."""
        from owd_core.pretrained.sentences import SentenceEmbedder

        reference = self.backbones.words
        return SentenceEmbedder(reference, static=True) if reference else self.embedder

    @cached_property
    def captioner(self) -> Captioner:
        reference, precision, max_names = self.backbones.caption, self.backbones.precision, self.backbones.max_names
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
