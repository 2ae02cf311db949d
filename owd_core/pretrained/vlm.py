"""An instruction-following image-text-to-text model, as the captioner."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import torch
from PIL.Image import Image
from pydantic import BaseModel, StringConstraints, ValidationError
from transformers import AutoModelForImageTextToText, AutoProcessor

from owd_core.data.records import Scene
from owd_core.errors import OwdError
from owd_core.params import Precision
from owd_core.pretrained import runtime, weights
from owd_core.pretrained.processors import load_processor

INSTRUCTION = (
    "Describe this image. Answer with one JSON object and nothing else. Its keys are "
    '"scene": the kind of place or picture, in one to three words; '
    '"caption": one sentence that names the main objects; '
    '"objects": a list of at most {max_names} different kinds of object that are clearly visible, '
    "each a short singular noun."
)
# Some models spend tokens in proportion to pixels, and refuse a sliver of an image.
LONGEST_SIDE, SHORTEST_SIDE = 1024, 32

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_Name = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1, max_length=80)]


class _Answer(BaseModel):
    scene: _Name
    caption: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    objects: list[_Name]


def parse(text: str, max_names: int) -> Scene:
    """The scene in a model's JSON answer, bare or in a code fence. Any other text gives an empty scene."""
    fenced = _FENCED.fullmatch(text.strip())
    try:
        answer = _Answer.model_validate_json(fenced[1] if fenced else text)
    except ValidationError:
        return Scene()
    return Scene(answer.scene, answer.caption, tuple(dict.fromkeys(answer.objects))[:max_names])


def _bounded(image: Image) -> Image:
    scale = min(1.0, LONGEST_SIDE / max(image.size))
    width, height = (max(SHORTEST_SIDE, round(side * scale)) for side in image.size)
    return image.resize((width, height))


class VlmCaptioner:
    def __init__(self, reference: str, precision: Precision, max_names: int) -> None:
        self.processor = load_processor(AutoProcessor, reference)
        if not getattr(self.processor, "chat_template", None):
            raise OwdError(
                f"The captioner {reference} has no chat template, so it cannot be given instructions. Set "
                "caption.model to an instruction-tuned image-text-to-text model, or to an image classifier."
            )
        self.model = weights.load(AutoModelForImageTextToText, reference, runtime.dtype(precision))
        self.max_names = max_names
        self.max_tokens = 128 + 8 * max_names
        request = [{"type": "image"}, {"type": "text", "text": INSTRUCTION.format(max_names=max_names)}]
        self.prompt: str = self.processor.apply_chat_template(
            [{"role": "user", "content": request}], add_generation_prompt=True, tokenize=False
        )

    def inputs(self, images: Sequence[Image]) -> Any:
        """One prompt per image, padded on the left, so that every answer starts at the same position."""
        start = self.processor.tokenizer.bos_token
        return self.processor(
            images=[[_bounded(image)] for image in images],
            text=[self.prompt] * len(images),
            add_special_tokens=not (start and self.prompt.startswith(start)),
            padding=True,
            padding_side="left",
            return_tensors="pt",
        ).to(self.model.device, self.model.dtype)

    @torch.no_grad()
    def __call__(self, images: Sequence[Image]) -> list[Scene]:
        if not images:
            return []
        inputs = self.inputs(images)
        tokens = self.model.generate(**inputs, do_sample=False, max_new_tokens=self.max_tokens)
        if not self.model.config.is_encoder_decoder:
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        answers = self.processor.batch_decode(tokens, skip_special_tokens=True)
        return [parse(answer, self.max_names) for answer in answers]
