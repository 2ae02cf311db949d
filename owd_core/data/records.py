"""The values that pass between stages.

Boxes are float32 `xyxy` in pixels of the upright image. A class is known by its name.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Role = Literal["train", "val", "examples", "captions", "images", "vocabulary"]
Floats = NDArray[np.float32]


def no_boxes() -> Floats:
    return np.zeros((0, 4), np.float32)


@dataclass(frozen=True, slots=True)
class Category:
    """One class of the vocabulary."""

    name: str
    synonyms: tuple[str, ...] = ()
    id: int | None = None  # the user's own category id
    frequency: Literal["r", "c", "f"] | None = None  # LVIS's group, where the source states one


@dataclass(frozen=True, slots=True)
class Photo:
    """An image in a workspace. `sha` identifies its content, and keys everything computed from it."""

    sha: str
    name: str  # as its source calls it
    width: int
    height: int
    file: str  # where its bytes are, relative to the workspace
    offset: int = 0
    length: int = -1  # -1: the whole file
    id: int | str | None = None  # the user's own image id


@dataclass(frozen=True, slots=True)
class Sample:
    """A photo with all that is known of it."""

    photo: Photo
    boxes: Floats = field(default_factory=no_boxes)  # [n, 4]
    labels: tuple[str, ...] = ()  # [n]
    crowd: tuple[bool, ...] = ()  # [n]
    areas: tuple[float, ...] = ()  # [n] as the source states them; only evaluation reads these
    # The classes whose every instance here has a box, known absentees included. Any other class is
    # unlabelled in this photo: it may be mined, and is never taught as background.
    exhaustive: frozenset[str] = frozenset()
    captions: tuple[str, ...] = ()
    held_back: bool = False  # set by `split`: used to choose thresholds, never to learn


@dataclass(frozen=True, slots=True)
class Dataset:
    """Photos with their labels, and the vocabulary that those are drawn from."""

    samples: tuple[Sample, ...] = ()  # one per distinct photo, in order of `sha`
    categories: tuple[Category, ...] = ()


@dataclass(frozen=True, slots=True)
class Detections:
    """What was found in one image, best first."""

    boxes: Floats = field(default_factory=no_boxes)  # [n, 4]
    scores: Floats = field(default_factory=lambda: np.zeros(0, np.float32))  # [n]
    labels: tuple[str, ...] = ()  # [n]


@dataclass(frozen=True, slots=True)
class Scene:
    """What the captioner says of an image."""

    label: str = ""  # a few words, such as "kitchen"
    caption: str = ""
    names: tuple[str, ...] = ()  # objects that may be in view


@dataclass(frozen=True, slots=True)
class PseudoLabel:
    """A box that a model drew on a training photo."""

    sha: str
    label: str
    box: tuple[float, float, float, float]
    confidence: float
    caption: str = ""  # the caption that named the class, if any did
    heat: NDArray[np.uint8] | None = None  # [h, w] the activation map, covering the whole image
    source: str = "caption"  # what made it, such as "caption", "teacher" or "detector"
