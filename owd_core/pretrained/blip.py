"""Grad-CAM on the cross-attention of BLIP's image-text matching model."""

from collections.abc import Sequence

import torch
from PIL.Image import Image
from torch import Tensor
from transformers import BlipForImageTextRetrieval, BlipProcessor

from owd_core.params import Precision
from owd_core.pretrained import runtime, weights
from owd_core.pretrained.grad_cam import grad_cam
from owd_core.pretrained.processors import load_processor
from owd_core.pretrained.roles import Activations

WINDOW = 33  # tokens; BLIP learnt from captions cut at 35, with their two markers


class BlipMatcher:
    def __init__(self, reference: str, precision: Precision) -> None:
        self.model = weights.load(BlipForImageTextRetrieval, reference, torch.float32)
        self.processor = load_processor(BlipProcessor, reference)
        self.precision = precision
        layers = self.model.text_encoder.encoder.layer
        # The 8th of 12. In the last layer, no word can reach the match score any more.
        self.attention = layers[len(layers) * 2 // 3 - 1].crossattention.self
        vision = self.model.config.vision_config
        self.side: int = vision.image_size // vision.patch_size
        # The matching head learnt with [ENC] as the first token, where transformers' tokenizer puts [CLS] and has
        # no [ENC]. BLIP added it to BERT's word table just after [DEC], which the config calls the start token.
        self.enc_token: int = self.model.config.text_config.bos_token_id + 1
        self._last: tuple[Image, Tensor] | None = None

    @torch.inference_mode(False)
    @torch.enable_grad()
    def __call__(self, image: Image, caption: str, spans: Sequence[tuple[int, int]]) -> Activations:
        if not spans:
            return Activations(torch.zeros(0, self.side, self.side), torch.zeros(0))
        windows, named = self._windows(caption, spans)
        windows, rows = torch.unique(windows, dim=0, return_inverse=True)  # a short caption is read only once
        logits, attention = self._match(image, runtime.upload(windows))
        cams = grad_cam(attention, logits[:, 1].sum()).detach().float()  # [windows, heads, t, 1 + cells]
        maps = torch.einsum("mt,mtc->mc", named.float(), cams.mean(1)[..., 1:].cpu()[rows])
        match = logits.detach().float().softmax(1)[:, 1].cpu()
        return Activations(maps.view(-1, self.side, self.side), match[rows])

    def _windows(self, caption: str, spans: Sequence[tuple[int, int]]) -> tuple[Tensor, Tensor]:
        """The token ids [m, t] around each span of the caption, and a mask [m, t] of the span's own tokens."""
        tokenizer = self.processor.tokenizer
        encoded = tokenizer(caption, return_offsets_mapping=True, split_special_tokens=True, verbose=False)
        ids, offsets = torch.tensor(encoded["input_ids"]), torch.tensor(encoded["offset_mapping"])
        ids[0] = self.enc_token
        starts, ends = torch.tensor(spans).T[..., None]
        named = (offsets[:, 0] < ends) & (offsets[:, 1] > starts)  # [m, all tokens]
        length = min(WINDOW, len(ids) - 2)
        first = (named.int().argmax(1, keepdim=True) - length // 2).clamp(1, len(ids) - 1 - length)
        opening, closing = torch.zeros_like(first), torch.full_like(first, len(ids) - 1)
        positions = torch.cat([opening, first + torch.arange(length), closing], dim=1)
        return ids[positions], named.gather(1, positions)

    def _match(self, image: Image, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The match logits [n, 2], and the chosen layer's attention, which the model does not return."""
        # With frozen weights, autograd records nothing unless an input asks for it.
        regions = self._regions(image).detach().requires_grad_().expand(len(ids), -1, -1)
        seen: list[Tensor] = []
        hook = self.attention.register_forward_hook(lambda _, __, output: seen.append(output[1]))
        with hook, runtime.autocast(self.precision):
            states = self.model.text_encoder(ids, encoder_hidden_states=regions).last_hidden_state
        return self.model.itm_head(states[:, 0].to(self.model.dtype)), seen[0]

    def _regions(self, image: Image) -> Tensor:
        """The image encoder's states [1, 1 + cells, d], which are kept for the same image's next caption."""
        if self._last is None or self._last[0] is not image:
            pixels = self.processor.image_processor(image, return_tensors="pt")["pixel_values"]
            with runtime.autocast(self.precision):
                self._last = image, self.model.vision_model(runtime.upload(pixels)).last_hidden_state
        return self._last[1]
