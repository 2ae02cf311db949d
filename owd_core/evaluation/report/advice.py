"""Which classes are worst, and the cheapest next step for each. The steps are rules of thumb."""

from collections.abc import Sequence
from typing import Literal

from owd_core.evaluation.classes import ClassRow

Step = Literal["keep", "correct", "examples", "train", "inspect"]

ENOUGH_TO_JUDGE = 5  # boxes in `val`; with fewer, one photo can decide a class's score
GOOD_AP = 0.75
LEARNED_AP50 = 0.3  # a class below this learned so little from its pseudo-labels that most may be wrong
FEW_BOXES, MANY_BOXES = 10, 300
WORST = 5


def worst_first(rows: Sequence[ClassRow]) -> list[ClassRow]:
    """By AP: the classes that `val` can judge, then those it has seen at all. The rest follow, fewest boxes first."""

    def rank(row: ClassRow) -> tuple[float, ...]:
        boxes = row.training_boxes + row.examples
        return row.val_boxes < ENOUGH_TO_JUDGE, row.AP is None, row.AP or 0, -row.val_boxes, boxes, -row.pseudo_labels

    return sorted(rows, key=rank)


def worst(rows: Sequence[ClassRow]) -> list[ClassRow]:
    """Where `val` scores anything, a class that it has no box of is not among the worst: no gain would show."""
    candidates = [row for row in rows if row.AP is not None] or rows
    return [row for row in worst_first(candidates) if next_step(row) != "keep"][:WORST]


def doubtful(row: ClassRow) -> bool:
    """Whether a class is taught mostly by pseudo-labels, and learned little from them."""
    return _mostly_mined(row) and row.AP50 is not None and row.AP50 < LEARNED_AP50


def _mostly_mined(row: ClassRow) -> bool:
    return row.pseudo_labels >= max(FEW_BOXES, row.training_boxes)


def next_step(row: ClassRow) -> Step:
    if (row.AP or 0) >= GOOD_AP:
        return "keep"
    if row.training_boxes >= MANY_BOXES:
        return "inspect"
    if _mostly_mined(row) and (row.AP50 or 0) >= LEARNED_AP50:
        return "correct"
    return "examples" if row.training_boxes + row.examples < FEW_BOXES else "train"
