"""An instruction-following image-text-to-text model, run in this process, as the captioner."""

from collections.abc import Sequence

import torch
from PIL.Image import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from owd_core.errors import OwdError
from owd_core.params import Precision
from owd_core.pretrained import runtime, weights
from owd_core.pretrained.processors import load_processor
from owd_core.pretrained.prompting import PromptedCaptioner


class VlmCaptioner(PromptedCaptioner):
    def __init__(self, reference: str, precision: Precision, max_names: int) -> None:
        super().__init__(max_names)
        self.processor = load_processor(AutoProcessor, reference)
        if not getattr(self.processor, "chat_template", None):
            raise OwdError(
                f"The captioner {reference} has no chat template, so it cannot be given instructions. Set "
                "caption.model to an instruction-tuned image-text-to-text model, or to an image classifier."
            )
        if getattr(self.processor.image_processor, "do_image_splitting", False):
            self.processor.image_processor.do_image_splitting = False  # SmolVLM would make up to 17 tiles of a photo
        self.model = weights.load(AutoModelForImageTextToText, reference, runtime.dtype(precision))

    def prompt(self, question: str) -> str:
        """The question about one image, in the model's chat template."""
        message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}
        return str(self.processor.apply_chat_template([message], add_generation_prompt=True, tokenize=False))

    @torch.no_grad()
    def ask(self, images: Sequence[Image], question: str, max_tokens: int) -> list[str]:
        prompt, start = self.prompt(question), self.processor.tokenizer.bos_token
        inputs = self.processor(
            images=[[image] for image in images],
            text=[prompt] * len(images),
            add_special_tokens=not (start and prompt.startswith(start)),
            padding=True,
            padding_side="left",  # so that every answer starts at the same position
            return_tensors="pt",
        ).to(self.model.device, self.model.dtype)
        tokens = self.model.generate(**inputs, do_sample=False, max_new_tokens=max_tokens)
        if not self.model.config.is_encoder_decoder:
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        return list(self.processor.batch_decode(tokens, skip_special_tokens=True))
