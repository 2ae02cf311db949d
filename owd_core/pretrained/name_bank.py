"""The built-in places and objects with their text vectors: what the teacher can say of a photo unasked."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from owd_core.pretrained import lexicon
from owd_core.pretrained.roles import Embedder
from owd_core.pretrained.runtime import device, upload

BACKGROUNDS = (
    "background", "wall", "floor", "ceiling", "sky", "water", "rock", "grass", "tree", "ground", "building", "road",
    "sand", "snow", "shadow",
)  # fmt: skip
SHARPNESS = 100.0  # logits per unit of cosine


@dataclass(frozen=True)
class NameBank:
    places: tuple[str, ...]
    objects: tuple[str, ...]
    place_vectors: Tensor  # [places, e]
    vectors: Tensor  # [objects + backgrounds, e]

    @staticmethod
    def of(embedder: Embedder) -> "NameBank":
        places, objects = lexicon.places(), lexicon.objects()
        vectors = (upload(embedder.names(names)) for names in (places, objects + BACKGROUNDS))
        return NameBank(places, objects, *vectors)

    def save(self, file: Path) -> None:
        tensors = {"places": self.place_vectors.half().cpu(), "objects": self.vectors.half().cpu()}
        save_file(tensors, file, {"names": json.dumps([self.places, self.objects])})

    @staticmethod
    def load(file: Path) -> "NameBank":
        with safe_open(file, "pt", str(device())) as stored:
            places, objects = map(tuple, json.loads(stored.metadata()["names"]))
            return NameBank(places, objects, stored.get_tensor("places").float(), stored.get_tensor("objects").float())

    @cached_property
    def by_name(self) -> dict[str, Tensor]:
        return dict(zip(self.objects, self.vectors.cpu(), strict=False))

    def place(self, image: Tensor) -> str:
        """The scene label nearest to an image's embedding [e]."""
        return self.places[int((self.place_vectors @ image.float()).argmax())]

    def likeliest(self, regions: Tensor, count: int, weights: Tensor | float = 1.0) -> tuple[str, ...]:
        """The objects that some region [n, e] most probably shows, each region counting by its weight [n, 1]."""
        probabilities = (SHARPNESS * regions @ self.vectors.T).softmax(1)[:, : len(self.objects)] * weights
        best = torch.cat([probabilities, probabilities.new_zeros(1, len(self.objects))]).amax(0)
        values, rows = best.topk(min(count, len(best)))
        return tuple(self.objects[row] for row in rows[values > 0].tolist())
