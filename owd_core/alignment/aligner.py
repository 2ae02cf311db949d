"""V2L and the fusion encoder, with the losses that pre-train them."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from owd_core.alignment.fusion import Fusion
from owd_core.alignment.grounding import grounding_loss, grounding_scores
from owd_core.alignment.v2l import V2L
from owd_core.alignment.whitening import Whitening
from owd_core.pretrained.runtime import device, upload

WORDS_PER_STEP = 12  # drawn afresh from all of an image's captions, so a long one loses nothing
FEATURE_DROPOUT = 0.4
REGIONS_SEEKING = 0.3  # the weight of regions seeking words: most regions have no word in the caption


class Aligner(nn.Module):
    def __init__(self, features: int, words: int, fused: bool) -> None:
        super().__init__()
        self.whitening, self.v2l = Whitening(features), V2L(features, words)
        self.fusion = Fusion(words) if fused else None

    @staticmethod
    def load(file: Path) -> "Aligner":
        state = load_file(file)
        words, features = state["v2l.linear.weight"].shape
        aligner = Aligner(features, words, fused="fusion.match.weight" in state)
        aligner.load_state_dict(state)
        return aligner.to(device()).eval().requires_grad_(False)

    def save(self, file: Path) -> None:
        save_file({name: tensor.cpu() for name, tensor in self.state_dict().items()}, file)

    def caption_losses(self, cells: Tensor, captions: Sequence[Sequence[int]], table: Tensor) -> dict[str, Tensor]:
        """`cells` [b, r, d] are what spatial dropout left, and `captions` holds rows of the word vectors `table`."""
        chosen = [torch.tensor(ids)[torch.randperm(len(ids))[:WORDS_PER_STEP]] for ids in captions]
        ids = upload(pad_sequence(chosen, batch_first=True, padding_value=-1))
        features = self.whitening(upload(cells))
        regions = self.v2l(features * F.dropout(torch.ones_like(features[:, :1]), FEATURE_DROPOUT))
        words, present = table[ids], ids >= 0
        of_words, of_regions = grounding_scores(regions, words, present)
        losses = {
            "words_to_regions": grounding_loss(of_words),
            "regions_to_words": REGIONS_SEEKING * grounding_loss(of_regions),
        }
        if self.fusion:
            losses["mlm"] = self.fusion.mlm_loss(regions, ids, present, table)
            losses["itm"] = self.fusion.itm_loss(regions, words, present)
        return losses

    def box_loss(self, features: Tensor, labels: Tensor, table: Tensor) -> Tensor:
        """Name each box [n, d] from among the words `table`."""
        return F.cross_entropy(self.v2l(self.whitening(features)) @ table.T, labels, reduction="sum") / max(
            1, len(labels)
        )
