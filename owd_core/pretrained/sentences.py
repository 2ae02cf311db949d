"""Text vectors from a sentence-transformers model, or from any BERT-style encoder by the mean over its tokens."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from owd_core.errors import OwdError
from owd_core.pretrained import weights
from owd_core.pretrained.runtime import device

BATCH, MAX_TOKENS = 256, 128


def _sentence_transformer(reference: str) -> Any:
    """The model with the pooling, projections and prompt that its files name; `None` if it has no such files."""
    folder = weights.resolve(reference)
    if all(file.parent == folder for file in weights.files(reference)):
        return None
    if any(not (file.parent / "model.safetensors").exists() for file in folder.glob("[0-9]*/*.bin")):
        raise OwdError(f"A module of {reference} has only pickled weights, which are refused: convert them.")
    from sentence_transformers import SentenceTransformer

    options = {"dtype": torch.float32, "use_safetensors": True, "use_kernels": False}
    try:
        model = SentenceTransformer(str(folder), device=str(device()), local_files_only=True, model_kwargs=options)
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise OwdError(
            f"sentence-transformers cannot load {reference}. Check that each module in its modules.json is the "
            f"library's own, with its config.json and any weights as safetensors. {str(error)[:300]}"
        ) from error
    model.max_seq_length = min(model.max_seq_length or MAX_TOKENS, MAX_TOKENS)
    return model.eval().requires_grad_(False)


class SentenceEmbedder:
    """A text-only embedder. With `static`, no layer runs: a token is its row of the word table, as in OVR-CNN."""

    def __init__(self, reference: str, static: bool = False) -> None:
        self.static = static
        self.model = weights.load(AutoModel, reference, torch.float32)  # which refuses incomplete weights
        self.tokenizer = AutoTokenizer.from_pretrained(weights.resolve(reference))
        self.pipeline = None if static else _sentence_transformer(reference)
        if self.pipeline is not None:
            self.model = self.pipeline.transformers_model  # rather than keep two copies
        self.dim: int = self._embed(["a"]).shape[1]

    def texts(self, texts: Sequence[str]) -> Tensor:
        batches = [self._embed(list(texts[start : start + BATCH])) for start in range(0, len(texts), BATCH)]
        return torch.cat(batches) if batches else torch.zeros(0, self.dim)

    def names(self, names: Sequence[str]) -> Tensor:
        return self.texts(names)

    def images(self, images: Sequence[Image]) -> Tensor:
        return torch.zeros(len(images), self.dim)

    def _embed(self, texts: list[str]) -> Tensor:
        if self.pipeline is not None:
            vectors = self.pipeline.encode(texts, batch_size=BATCH, convert_to_tensor=True, show_progress_bar=False)
            return F.normalize(vectors, dim=1).cpu()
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
