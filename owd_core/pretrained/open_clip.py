"""SigLIP 2, CLIP and other open_clip models, as the embedder."""

from collections.abc import Sequence

import open_clip
import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor

from owd_core.errors import OwdError
from owd_core.params import Precision
from owd_core.pretrained import runtime, weights

CHECKPOINT = "open_clip_model.safetensors"  # open_clip prefers a pickle to most other names
TEMPLATES = open_clip.SIMPLE_IMAGENET_TEMPLATES
TEXTS_PER_BATCH = 256


class OpenClipEmbedder:
    def __init__(self, reference: str, precision: Precision) -> None:
        folder = weights.resolve(reference)
        if not (folder / CHECKPOINT).exists():
            raise OwdError(f"The model {reference} has no {CHECKPOINT}. Save its weights under that name.")
        try:
            # Unlike `create_model`, this raises rather than leave any weight random.
            model, self.preprocess = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
            self.tokenizer = open_clip.get_tokenizer(f"local-dir:{folder}")
        except (RuntimeError, ValueError, OSError) as error:
            raise OwdError(
                f"open_clip cannot load {reference}. Check that its open_clip_config.json, weights and "
                f"tokenizer belong together. {str(error)[:300]}"
            ) from error
        self.dtype = runtime.dtype(precision)
        self.model = model.to(runtime.device(), self.dtype).eval().requires_grad_(False)
        self.dim: int = self._encode(["a photo"]).shape[1]

    def texts(self, texts: Sequence[str]) -> Tensor:
        batches = (texts[start : start + TEXTS_PER_BATCH] for start in range(0, len(texts), TEXTS_PER_BATCH))
        return torch.cat([torch.zeros(0, self.dim), *map(self._encode, batches)])

    def names(self, names: Sequence[str]) -> Tensor:
        """The mean over several prompts, which is steadier than any one of them."""
        prompts = self.texts([template(name) for name in names for template in TEMPLATES])
        return F.normalize(prompts.view(len(names), len(TEMPLATES), self.dim).mean(1), dim=1)

    def images(self, images: Sequence[Image]) -> Tensor:
        if not images:
            return torch.zeros(0, self.dim)
        pixels = runtime.upload(torch.stack([self.preprocess(image) for image in images]))
        return F.normalize(self.model.encode_image(pixels.to(self.dtype)).float(), dim=1).cpu()

    def _encode(self, texts: Sequence[str]) -> Tensor:
        tokens = runtime.upload(self.tokenizer(list(texts)))
        return F.normalize(self.model.encode_text(tokens).float(), dim=1).cpu()
