"""SigLIP 2, CLIP and other open_clip models, as the embedder."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor

from owd_core.cache import Cache, digest
from owd_core.code import code_digest
from owd_core.errors import OwdError
from owd_core.params import Precision
from owd_core.pretrained import runtime, weights

CPU_BATCH, GPU_BATCH = 8, 256


class OpenClipEmbedder:
    """Text vectors are kept in the user's cache, and the model is loaded only for a text that is not there."""

    def __init__(self, reference: str, precision: Precision, templates: Sequence[str]) -> None:
        self.reference, self.templates, self.dtype = reference, templates, runtime.dtype(precision)
        self.dim: int = weights.open_clip_config(reference)["model_cfg"]["embed_dim"]
        key = code_digest(__name__, "encode_texts"), weights.pin(reference), precision, runtime.device().type
        self._kept = Cache.of_user().namespace("texts", key)

    def texts(self, texts: Sequence[str]) -> Tensor:
        found = {text: arrays["vector"] for text in set(texts) if (arrays := self._kept.get(digest(text)))}
        missing, size = sorted(set(texts) - found.keys()), GPU_BATCH if runtime.device().type == "cuda" else CPU_BATCH
        for start in range(0, len(missing), size):
            batch = missing[start : start + size]
            # Always a full batch, as a product's rounding depends on its shape.
            vectors = encode_texts(self._loaded[0], self._tokenizer, batch + [""] * (size - len(batch)))
            for text, vector in zip(batch, vectors, strict=False):
                found[text] = vector
                with suppress(OSError):  # a server's home may be read-only
                    self._kept.put(digest(text), {"vector": vector})
        return torch.from_numpy(np.array([found[text] for text in texts], np.float32).reshape(-1, self.dim))

    def names(self, names: Sequence[str]) -> Tensor:
        """The mean over the prompt templates, rounded as a model folder stores it."""
        prompts = self.texts([template.format(name) for name in names for template in self.templates])
        return F.normalize(prompts.view(len(names), len(self.templates), self.dim).mean(1), dim=1).half().float()

    def images(self, images: Sequence[Image]) -> Tensor:
        if not images:
            return torch.zeros(0, self.dim)
        model, preprocess = self._loaded
        pixels = runtime.upload(torch.stack([preprocess(image) for image in images]))
        return F.normalize(model.encode_image(pixels.to(self.dtype)).float(), dim=1).cpu()

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        import open_clip
        from transformers.initialization import no_init_weights

        source = f"local-dir:{weights.open_clip_checkpoint(self.reference).parent}"
        try:
            with no_init_weights():  # unlike `create_model`, this raises rather than leave any weight unset
                model, preprocess = open_clip.create_model_from_pretrained(source)
        except (RuntimeError, ValueError, OSError) as error:
            raise self._unloadable(error) from error
        return model.to(runtime.device(), self.dtype).eval().requires_grad_(False), preprocess

    @cached_property
    def _tokenizer(self) -> Any:
        import open_clip

        try:
            return open_clip.get_tokenizer(f"local-dir:{weights.resolve(self.reference)}")
        except (RuntimeError, ValueError, OSError) as error:
            raise self._unloadable(error) from error

    def _unloadable(self, error: Exception) -> OwdError:
        return OwdError(
            f"open_clip cannot load {self.reference}. Check that its open_clip_config.json, weights and "
            f"tokenizer belong together. {str(error)[:300]}"
        )


def encode_texts(model: Any, tokenizer: Any, texts: list[str]) -> np.ndarray:
    with runtime.autocast("fp32"):
        return F.normalize(model.encode_text(runtime.upload(tokenizer(texts))).float(), dim=1).cpu().numpy()
