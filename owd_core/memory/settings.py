"""How a trained model reads its memory. `params.yaml` explains each field, under `memory`."""

from msgspec import Struct, convert

from owd_core.params import Params


class MemorySettings(Struct, frozen=True):
    phrase_weight: float
    scene_weight: float
    image_weight: float
    neighbours: int
    temperature: float
    anchors: int
    prompts: int

    @staticmethod
    def of(params: Params) -> "MemorySettings":
        return convert(params.memory, MemorySettings, from_attributes=True)
