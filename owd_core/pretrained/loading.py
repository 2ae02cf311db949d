"""The pretrained models that the parameters name. Each is imported and loaded when it is first used."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from owd_core.errors import OwdError
from owd_core.params import Params
from owd_core.pretrained import weights

if TYPE_CHECKING:
    from owd_core.pretrained.patches import PatchEncoder
    from owd_core.pretrained.roles import Captioner, Embedder, Matcher, Proposer


class Pretrained:
    """A model's own files say which adapter it gets, so any role can be swapped by name alone."""

    def __init__(self, params: Params) -> None:
        self.params = params

    @cached_property
    def patches(self) -> PatchEncoder:
        from owd_core.pretrained.patches import PatchEncoder

        return PatchEncoder(self.params.patches.model, self.params.patches.cells, self.params.precision)

    @property
    def embeds_images(self) -> bool:
        return (weights.resolve(self.params.embedder.model) / "open_clip_config.json").exists()

    @cached_property
    def embedder(self) -> Embedder:
        if self.embeds_images:
            from owd_core.pretrained.open_clip import OpenClipEmbedder

            return OpenClipEmbedder(self.params.embedder.model, self.params.precision)
        from owd_core.pretrained.sentences import SentenceEmbedder

        return SentenceEmbedder(self.params.embedder.model)

    @cached_property
    def words(self) -> Embedder:
        """The source of the word vectors that V2L maps regions to."""
        from owd_core.pretrained.sentences import SentenceEmbedder

        reference = self.params.align.words
        return SentenceEmbedder(reference, static=True) if reference else self.embedder

    @cached_property
    def captioner(self) -> Captioner:
        caption, precision = self.params.caption, self.params.precision
        kinds = weights.config(caption.model).get("architectures") or []
        if any(kind.endswith("ForImageClassification") for kind in kinds):
            from owd_core.pretrained.tagger import Tagger

            return Tagger(caption.model, precision, caption.max_names)
        from owd_core.pretrained.vlm import VlmCaptioner

        return VlmCaptioner(caption.model, precision, caption.max_names)

    @cached_property
    def proposer(self) -> Proposer | None:
        reference, keep = self.params.proposals.pretrained, self.params.proposals.keep
        if reference is None:
            return None
        kind = weights.config(reference).get("model_type")
        if kind == "detr":
            from owd_core.pretrained.detr import DetrProposer

            return DetrProposer(reference, self.params.precision, keep)
        if kind == "owlv2":
            from owd_core.pretrained.owl import OwlProposer

            return OwlProposer(reference, self.params.precision, keep)
        raise OwdError(f"proposals.pretrained {reference} is a {kind} model. Name a DETR or an OWLv2, or null.")

    @cached_property
    def matcher(self) -> Matcher | None:
        if self.params.mine.matcher is None:
            return None
        from owd_core.pretrained.blip import BlipMatcher

        return BlipMatcher(self.params.mine.matcher, self.params.precision)
