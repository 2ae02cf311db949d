"""One row per class: what it was learned from, and how well it is found."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from owd_core.data.records import Dataset, PseudoLabel
from owd_core.evaluation.bootstrap import interval
from owd_core.evaluation.evidence import MAIN, Result
from owd_core.evaluation.groups import FREQUENCIES
from owd_core.evaluation.protocols import mean
from owd_core.evaluation.scoring import Benchmark


@dataclass(frozen=True)
class ClassRow:
    name: str
    training_boxes: int = 0
    examples: int = 0
    pseudo_labels: int = 0
    val_boxes: int = 0
    frequency: str | None = None
    novel: bool | None = None
    AP: float | None = None
    AP50: float | None = None
    AP50_low: float | None = None
    AP50_high: float | None = None
    AP_no_memory: float | None = None
    AP_untrained: float | None = None


def box_counts(dataset: Dataset) -> Counter[str]:
    return Counter(
        name for sample in dataset.samples for name, crowd in zip(sample.labels, sample.crowd, strict=True) if not crowd
    )


def class_table(
    benchmark: Benchmark,
    results: Mapping[str, Result],
    training: Dataset,
    examples: Dataset,
    pseudo_labels: Sequence[PseudoLabel],
) -> list[ClassRow]:
    """Every class of the model, by name. One that `val` does not have is given no group and no score."""
    boxed, shown = box_counts(training), box_counts(examples)
    mined = Counter(each.label for each in pseudo_labels)
    rows = {
        category.name: ClassRow(category.name, boxed[category.name], shown[category.name], mined[category.name])
        for category in (*benchmark.truth.categories, *training.categories, *examples.categories)
    }
    main, groups, val_boxes = results[MAIN], benchmark.groups, benchmark.truth.box_counts
    for label, category in enumerate(benchmark.truth.categories):
        ap50 = mean(main.scores.ap[:1, label, 0])
        ap = {variant: mean(result.scores.ap[:, label, 0]) for variant, result in results.items()}
        low, high = interval(ap50, main.draws["AP50"][label], benchmark.truth.photos_with(label))
        rows[category.name] = replace(
            rows[category.name],
            val_boxes=int(val_boxes[label]),
            frequency=next((group for group in FREQUENCIES.values() if groups[group][label]), None),
            novel=bool(groups["novel"][label]),
            AP=ap[MAIN],
            AP50=ap50,
            AP50_low=low,
            AP50_high=high,
            AP_no_memory=ap.get("no_memory"),
            AP_untrained=ap.get("untrained"),
        )
    return [rows[name] for name in sorted(rows)]
