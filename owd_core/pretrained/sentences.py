"""Text vectors from a BERT-style encoder, by the mean over its tokens."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from owd_core.pretrained import weights
from owd_core.pretrained.runtime import device

BATCH, MAX_TOKENS = 256, 128


class SentenceEmbedder:
    """A text-only embedder. With `static`, no layer runs: a token is its row of the word table, as in OVR-CNN."""

    def __init__(self, reference: str, static: bool = False) -> None:
        self.static = static
        self.model = weights.load(AutoModel, reference, torch.float32)
        self.tokenizer = AutoTokenizer.from_pretrained(weights.resolve(reference))
        self.dim: int = self.model.config.hidden_size

    def texts(self, texts: Sequence[str]) -> Tensor:
        batches = [self._embed(list(texts[start : start + BATCH])) for start in range(0, len(texts), BATCH)]
        return torch.cat(batches) if batches else torch.zeros(0, self.dim)

    def names(self, names: Sequence[str]) -> Tensor:
        return self.texts(names)

    def images(self, images: Sequence[Image]) -> Tensor:
        return torch.zeros(len(images), self.dim)

    def _embed(self, texts: list[str]) -> Tensor:
        tokens = self.tokenizer(
            texts,
            padding=True,
            truncation=True,
            max_length=MAX_TOKENS,
            add_special_tokens=not self.static,
            return_tensors="pt",
        ).to(device())
        if self.static:
            states = self.model.get_input_embeddings()(tokens.input_ids)
        else:
            states = self.model(**tokens).last_hidden_state
        return F.normalize((states * tokens.attention_mask[..., None]).sum(1), dim=1).cpu()
