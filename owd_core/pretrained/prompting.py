"""What a captioner that takes instructions is asked, and how its answers are read, wherever the model runs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Annotated

from PIL import Image, ImageDraw
from pydantic import BaseModel, StringConstraints, ValidationError

from owd_core.data.mentions import Mentions
from owd_core.data.records import Category, Scene
from owd_core.pretrained import lexicon

JSON_REQUEST = (
    "Describe this image. Answer with one JSON object and nothing else. Its keys are "
    '"scene": the kind of place or picture, in one to three words; '
    '"caption": one sentence that names the main objects; '
    '"objects": a list of at most {max_names} different kinds of object that are clearly visible, '
    "each a short singular noun."
)
CAPTION_REQUEST, CAPTION_TOKENS = "Write a short caption for this photo.", 48
PLACE_REQUEST, PLACE_TOKENS = "What kind of place is this? Answer in one or two words.", 12
MIN_CAPTION_WORDS = 3
# Some models spend tokens in proportion to pixels, and refuse a sliver of an image.
LONGEST_SIDE, SHORTEST_SIDE = 1024, 32
# The words that captions use for names in the lexicon.
SYNONYMS = {
    "person": ("man", "woman", "boy", "girl", "child", "kid", "lady", "guy", "player", "worker"),
    "airplane": ("plane", "jet"),
    "bicycle": ("bike",),
    "cat": ("kitten",),
    "cell phone": ("phone", "smartphone"),
    "couch": ("sofa",),
    "cow": ("cattle",),
    "dog": ("puppy",),
    "refrigerator": ("fridge",),
    "tv": ("television",),
}

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_SHORT_LABEL = re.compile(r"\W*(?:(?:an?|the) )?(\w[\w'-]+(?: \w[\w'-]*){0,2})\W*")
_FILLER = re.compile(r"\bcan (?:be seen|see)\b", re.IGNORECASE)  # which names no can
_Name = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1, max_length=80)]


class _JsonAnswer(BaseModel):
    scene: _Name
    caption: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    objects: list[_Name]


def parse_json(text: str, max_names: int) -> Scene:
    """The scene in a model's JSON answer, bare or in a code fence. Any other text gives an empty scene."""
    fenced = _FENCED.fullmatch(text.strip())
    try:
        answer = _JsonAnswer.model_validate_json(fenced[1] if fenced else text)
    except ValidationError:
        return Scene()
    return Scene(answer.scene, answer.caption, tuple(dict.fromkeys(answer.objects))[:max_names])


def parse_prose(place: str, caption: str, max_names: int) -> Scene:
    """The scene in the answers to the two plain questions. A refusal, which names no place, gives an empty scene."""
    caption = " ".join(caption.split()).strip('"')
    short = _SHORT_LABEL.fullmatch(place.lower())
    labels = [short[1]] if short else _mentioned(lexicon.places(), f"{place}; {caption}")
    if not labels or len(caption.split()) < MIN_CAPTION_WORDS:
        return Scene()
    names = _mentioned(lexicon.objects(), _FILLER.sub("", caption))
    return Scene(labels[0], caption, tuple(names[:max_names]))


def _mentioned(names: tuple[str, ...], text: str) -> list[str]:
    """The names that the text holds, in its order. Prose cannot settle the sense of "bat (animal)"."""
    found = (names[token.label] for token in _reader(names).read(text) if token.label is not None)
    return [name for name in dict.fromkeys(found) if "(" not in name]


@cache
def _reader(names: tuple[str, ...]) -> Mentions:
    return Mentions([Category(name, SYNONYMS.get(name, ())) for name in names])


def trial_image() -> Image.Image:
    """A red disc on white, on which a model shows whether it can answer in JSON."""
    image = Image.new("RGB", (224, 224), "white")
    ImageDraw.Draw(image).ellipse((48, 48, 176, 176), "red")
    return image


def _bounded(image: Image.Image) -> Image.Image:
    scale = min(1.0, LONGEST_SIDE / max(image.size))
    width, height = (max(SHORTEST_SIDE, round(side * scale)) for side in image.size)
    return image.resize((width, height))


class PromptedCaptioner(ABC):
    """Asks for JSON, in which a model lists any names that it likes, and failing that asks two plain questions."""

    def __init__(self, max_names: int) -> None:
        self.max_names = max_names

    @abstractmethod
    def ask(self, images: Sequence[Image.Image], question: str, max_tokens: int) -> list[str]:
        """The model's answer to one question, for each of one or more images."""

    def __call__(self, images: Sequence[Image.Image]) -> list[Scene]:
        images = [*map(_bounded, images)]
        scenes = self._from_json(images) if images and self.writes_json else [Scene()] * len(images)
        failed = [image for image, scene in zip(images, scenes, strict=True) if scene == Scene()]
        retried = iter(self._from_prose(failed) if failed else [])
        return [next(retried) if scene == Scene() else scene for scene in scenes]

    @cached_property
    def writes_json(self) -> bool:
        """Whether to ask for JSON at all. A fixed image decides, so no photo's result depends on the others."""
        return self._from_json([trial_image()]) != [Scene()]

    def _from_json(self, images: Sequence[Image.Image]) -> list[Scene]:
        answers = self.ask(images, JSON_REQUEST.format(max_names=self.max_names), 128 + 8 * self.max_names)
        return [parse_json(answer, self.max_names) for answer in answers]

    def _from_prose(self, images: Sequence[Image.Image]) -> list[Scene]:
        places = self.ask(images, PLACE_REQUEST, PLACE_TOKENS)
        captions = self.ask(images, CAPTION_REQUEST, CAPTION_TOKENS)
        return [parse_prose(*answers, self.max_names) for answers in zip(places, captions, strict=True)]
