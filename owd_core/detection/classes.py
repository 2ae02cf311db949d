"""What a model keeps of each class of its vocabulary."""

from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from owd_core.pretrained.runtime import device


class ClassVectors(NamedTuple):
    words: Tensor  # [c, e] in the word space of V2L
    phrases: Tensor  # [c, e] E_text of the name, for the memory's keys and queries
    imprints: Tensor  # [c, e] what `examples` add to the words
    few_shot: Tensor  # [c] whether examples alone make the prototype
    supervision: Tensor  # [c] a `Supervision`
    unrecognised: Tensor  # [c] whether the teacher fails on the class's own boxes, as it does on a made-up name

    @staticmethod
    def of(words: Tensor, phrases: Tensor, supervision: Tensor) -> "ClassVectors":
        none = torch.zeros_like(supervision, dtype=torch.bool)
        return ClassVectors(words, phrases, torch.zeros_like(words), none, supervision, none)

    def joined(self, more: "ClassVectors") -> "ClassVectors":
        return ClassVectors(*map(torch.cat, zip(self, more, strict=True)))

    def save(self, file: Path) -> None:
        save_file({name: tensor.cpu().contiguous().clone() for name, tensor in self._asdict().items()}, file)

    @staticmethod
    def load(file: Path) -> "ClassVectors":
        tensors = load_file(file, str(device()))
        if "shown" in tensors:  # format 1, which scored every class alike
            tensors["few_shot"] = tensors.pop("shown")
            tensors["supervision"] = torch.zeros_like(tensors["few_shot"], dtype=torch.long)
            tensors["unrecognised"] = torch.zeros_like(tensors["few_shot"])
        return ClassVectors(**tensors)
