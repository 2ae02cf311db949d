"""Open-world object detection: `Detector.load(folder)` or `Detector.pretrained()`, then `.detect(images, classes)`."""

from typing import TYPE_CHECKING

from owd_core.errors import OwdError

if TYPE_CHECKING:
    from owd_core.detector import Detector

__all__ = ["Detector", "OwdError"]


def __getattr__(name: str) -> object:
    # Importing torch takes seconds, which commands that load no model should not pay.
    if name == "Detector":
        from owd_core.detector import Detector

        return Detector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
