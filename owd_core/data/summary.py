"""What `owd add` answers with."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

from owd_core.data.left_out import LeftOut
from owd_core.data.records import Dataset

THINNEST_SHOWN = 5


@dataclass(frozen=True)
class Summary:
    images: int
    boxes: int
    captions: int
    classes: int
    thinnest: tuple[tuple[str, int], ...]  # the boxed classes with the fewest boxes, and how many they have
    unboxed: tuple[str, ...]  # classes that the source names and never boxes
    left_out: LeftOut

    @classmethod
    def of(cls, dataset: Dataset, left_out: LeftOut) -> Self:
        counts = Counter(label for sample in dataset.samples for label in sample.labels)
        return cls(
            images=len(dataset.samples),
            boxes=counts.total(),
            captions=sum(len(sample.captions) for sample in dataset.samples),
            classes=len(dataset.categories),
            thinnest=tuple(sorted(counts.items(), key=lambda pair: pair[::-1])[:THINNEST_SHOWN]),
            unboxed=tuple(category.name for category in dataset.categories if category.name not in counts),
            left_out=left_out,
        )

    def lines(self) -> list[str]:
        """Plain text. It holds users' names, so print it without markup."""
        totals = [
            (self.images, "image", "images"),
            (self.boxes, "box", "boxes"),
            (self.captions, "caption", "captions"),
            (self.classes, "class", "classes"),
        ]
        lines = [", ".join(f"{count:,} {one if count == 1 else many}" for count, one, many in totals if count)]
        if self.thinnest:
            lines.append("Fewest boxes: " + ", ".join(f"{name} ({count:,})" for name, count in self.thinnest))
        if self.unboxed and self.images:
            more = len(self.unboxed) - THINNEST_SHOWN
            rest = f", and {more:,} more" if more > 0 else ""
            lines.append(f"No box: {', '.join(self.unboxed[:THINNEST_SHOWN])}{rest}")
        return lines + self.left_out.lines()
