"""Score detections on a workspace's `val`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from owd_core.data.records import Dataset, Detections
from owd_core.evaluation.columns import Flags, GroundTruth, Predictions
from owd_core.evaluation.groups import KEY_ENDINGS, class_groups, novel_names
from owd_core.evaluation.protocols import ClassScores, Metrics, Protocol, class_scores, default_protocol
from owd_core.params import Evaluate


@dataclass(frozen=True)
class Benchmark:
    """The truth, with the rules that every variant of a model is scored by."""

    truth: GroundTruth
    protocol: Protocol
    groups: dict[str, Flags]
    official: bool

    @classmethod
    def of(cls, val: Dataset, params: Evaluate, training: Dataset | None, folder: Path = Path()) -> Self:
        truth = GroundTruth.of(val)
        protocol = default_protocol(truth) if params.protocol == "auto" else params.protocol
        return cls(
            truth if protocol == "coco" else truth.without_crowds(),
            protocol,
            class_groups(val.categories, training, novel_names(params.novel, folder)),
            params.official,
        )

    def score(self, found: Predictions) -> ClassScores:
        return class_scores(self.truth, found, self.protocol, self.official)

    def headline(self, scores: ClassScores) -> Metrics:
        """lvis-api's metrics, then AP and AP50 for each group, under keys that MLflow accepts."""
        metrics = {key.replace("@", "_"): value for key, value in scores.summary(self.protocol).items()}
        for group, members in self.groups.items():
            metrics |= {key + KEY_ENDINGS[group]: value for key, value in scores.over(members).items()}
        return metrics


def score(
    val: Dataset, detections: Mapping[str, Detections], params: Evaluate, training: Dataset | None = None
) -> Metrics:
    """Headline metrics. A group that is defined by training boxes is undefined without `training`."""
    benchmark = Benchmark.of(val, params, training)
    return benchmark.headline(benchmark.score(Predictions.of(detections, benchmark.truth)))
