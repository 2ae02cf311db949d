"""The evidence table: each variant of the model on each group of classes, and what separates them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from owd_core.evaluation.bootstrap import group_mean, interval, redraws, weighted_ap
from owd_core.evaluation.columns import Predictions, Reals
from owd_core.evaluation.groups import KEY_ENDINGS
from owd_core.evaluation.matches import Matches, match
from owd_core.evaluation.protocols import ClassScores, Metrics
from owd_core.evaluation.scoring import Benchmark

MAIN = "detector"
OTHER_VARIANTS = ("untrained", "pretrained", "no_memory", "open_ended")
GAINS = {"memory_gain": "no_memory", "gain_over_pretrained": "pretrained", "gain_over_untrained": "untrained"}
"""Each is the detector's score less that variant's, with both scored on the same redraws."""


@dataclass(frozen=True)
class Result:
    """One variant's scores, and the same on redrawn images."""

    scores: ClassScores
    draws: dict[str, Reals]  # AP and AP50, each [classes, draws]

    @classmethod
    def of(cls, benchmark: Benchmark, found: Predictions, resamples: int, seed: int) -> tuple[Self, Matches]:
        truth = benchmark.truth
        scores, matches = benchmark.score(found), match(truth, found, benchmark.protocol)
        none = np.zeros((len(truth.categories), 0))
        draws = {"AP": none, "AP50": none}
        if len(truth.label):
            for weights in redraws(len(truth.images), resamples, seed):
                ap = weighted_ap(truth, matches, weights)
                draws = {"AP": np.c_[draws["AP"], ap.mean(axis=0)], "AP50": np.c_[draws["AP50"], ap[0]]}
        return cls(scores, draws), matches

    def __sub__(self, other: Self) -> Self:
        scores = ClassScores(self.scores.ap - other.scores.ap, self.scores.recall - other.scores.recall)
        return type(self)(scores, {key: draws - other.draws[key] for key, draws in self.draws.items()})


@dataclass(frozen=True)
class Row:
    variant: str  # or a gain
    group: str
    classes: int  # those with a box in `val`
    boxes: int
    metrics: Metrics  # AP and AP50, each with `_low` and `_high`

    def flat(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "metrics"} | self.metrics


def evidence_table(benchmark: Benchmark, results: Mapping[str, Result]) -> list[Row]:
    gains = {gain: results[MAIN] - results[other] for gain, other in GAINS.items() if other in results}
    boxes, rows = benchmark.truth.box_counts, []
    for variant, result in {**results, **gains}.items():
        for group, members in benchmark.groups.items():
            metrics, photos = (result.scores.over(members), benchmark.truth.photos_with(np.flatnonzero(members)))
            for key, draws in result.draws.items():
                metrics[f"{key}_low"], metrics[f"{key}_high"] = interval(
                    metrics[key], group_mean(draws, members), photos, least=-1 if variant in gains else 0
                )
            rows.append(Row(variant, group, int((boxes[members] > 0).sum()), int(boxes[members].sum()), metrics))
    return rows


def flat_metrics(rows: Sequence[Row]) -> Metrics:
    """The table under keys such as `AP50_novel_low`, `no_memory/APr` and `boxes_rare`."""
    metrics: Metrics = {}
    for row in rows:
        prefix = "" if row.variant == MAIN else f"{row.variant}/"
        for key, value in row.metrics.items():
            name, separator, bound = key.partition("_")
            metrics[prefix + name + KEY_ENDINGS[row.group] + separator + bound] = value
        metrics["boxes" if row.group == "all" else f"boxes_{row.group}"] = row.boxes
    return metrics
