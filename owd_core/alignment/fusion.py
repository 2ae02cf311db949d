"""The fusion encoder: words read the image, to fill in masked ones (MLM) and to say if they match it (ITM)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owd_core.alignment.v2l import SCALE

WIDTH, HEADS, LAYERS = 128, 4, 2
MASKED_SHARE = 0.15


class FusionLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.value = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.agreement = nn.Linear(1, WIDTH, bias=False)
        self.among_words = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, dropout=0, batch_first=True)

    def forward(self, words: Tensor, regions: Tensor, grounding: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """New word states [b, n, w], and the cross-attention [b, n, r] that made them.

        A = softmax(h·Vᵀ / sqrt(d)), to which we add the grounding similarity, and a word also reads how
        well it was grounded: a few thousand captions are too few to learn either a second time.
        """
        attention = (self.query(words) @ regions.mT / WIDTH**0.5 + grounding).softmax(-1)
        states = words + attention @ self.value(regions) + self.agreement((attention * grounding).sum(-1, True) / 4)
        return self.among_words(states, src_key_padding_mask=~present), attention


class Fusion(nn.Module):
    rate_share = 0.15  # of the learning rate, which is set for V2L

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.words = nn.Sequential(nn.Linear(dim, WIDTH), nn.LayerNorm(WIDTH))
        self.regions = nn.Sequential(nn.Linear(dim, WIDTH), nn.LayerNorm(WIDTH))
        self.layers = nn.ModuleList(FusionLayer() for _ in range(LAYERS))
        self.match, self.guess = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, dim)

    def forward(self, regions: Tensor, words: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The match logit [b], the word states [b, n, w] and the first layer's cross-attention [b, n, r]."""
        grounding, states, seen = words @ regions.mT, self.words(words), self.regions(regions)
        attentions = []
        for layer in self.layers:
            states, attention = layer(states, seen, grounding, present)
            attentions.append(attention)
        logit = (self.match(states)[..., 0] * present).sum(1) / present.sum(1)
        return logit, states, attentions[0]

    def itm_loss(self, regions: Tensor, words: Tensor, present: Tensor) -> Tensor:
        """Each image is shown with its own caption, and with the next image's."""
        own, other = (self(regions, words.roll(shift, 0), present.roll(shift, 0))[0] for shift in (0, 1))
        return (F.softplus(-own) + F.softplus(other)).mean() / 2

    def mlm_loss(self, regions: Tensor, ids: Tensor, present: Tensor, table: Tensor) -> Tensor:
        """A masked word is a zero vector. It is guessed from among the batch's words, rows `ids` of `table`."""
        masked = present & (torch.rand(ids.shape, device=ids.device) < MASKED_SHARE)
        states = self(regions, table[ids] * ~masked[..., None], present)[1]
        choices, answers = ids.unique(return_inverse=True)
        logits = SCALE * F.normalize(self.guess(states[masked]), dim=-1) @ table[choices].T
        return F.cross_entropy(logits, answers[masked], reduction="sum") / masked.sum().clamp(min=1)
