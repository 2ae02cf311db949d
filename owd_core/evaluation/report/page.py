"""Fill the report's templates. Pictures, style and script are all inline."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from owd_core.data.images import open_photo
from owd_core.data.records import Dataset, PseudoLabel
from owd_core.evaluation.classes import ClassRow
from owd_core.evaluation.evidence import Row
from owd_core.evaluation.protocols import Metrics
from owd_core.evaluation.report import advice, chart, pictures
from owd_core.evaluation.report.gallery import galleries, within_budget
from owd_core.evaluation.report.mistakes import Mistakes
from owd_core.evaluation.report.templates import environment
from owd_core.evaluation.scoring import Benchmark


@dataclass(frozen=True)
class Report:
    benchmark: Benchmark
    setting: Sequence[str]  # "assisted", "few-shot"
    evidence: Sequence[Row]
    classes: Sequence[ClassRow]
    threshold: float
    mistakes: Mistakes
    pseudo_labels: Sequence[PseudoLabel]
    mining: Metrics  # the mining stage's own estimates
    unfound: Collection[str]  # classes that have no box, given or mined


def render(report: Report, workspace: Path, datasets: Mapping[str, Dataset]) -> str:
    """`datasets` has `val`, `examples` and `train`, which is all that training read."""
    photos = {sample.photo.sha: sample.photo for dataset in datasets.values() for sample in dataset.samples}
    ranked, worst = advice.worst_first(report.classes), advice.worst(report.classes)
    given = {role: datasets[role] for role in ("examples", "train")}
    everything = galleries([row.name for row in ranked], report.mistakes, report.pseudo_labels, given, photos)
    mined_in = defaultdict(list)
    for label in report.pseudo_labels:
        mined_in[label.sha].append(label)

    script = Path(__file__).with_name("page.js").read_text("utf-8")
    templates = environment()
    templates.globals |= {
        "report": report,
        "evidence": {(row.variant, row.group): row for row in report.evidence},
        "ranked": ranked,
        "place": {row.name: f"class-{number}" for number, row in enumerate(ranked)},
        "worst": worst,
        "next_step": advice.next_step,
        "doubtful": advice.doubtful,
        "enough": advice.ENOUGH_TO_JUDGE,
        "everything": everything,
        "shown": within_budget(everything),
        "tally": lambda values: Counter(values).most_common(),
        "chart": chart.layout(report.classes, {row.name for row in worst}),
        "photos": photos,
        "training": {sample.photo.sha: sample for sample in datasets["train"].samples},
        "mined_in": mined_in,
        "open_photo": lambda sha: open_photo(workspace, photos[sha]),
        "crop": pictures.crop,
        "whole": pictures.whole,
        "heat_map": pictures.heat_map,
    }
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return templates.get_template("page.html").render(script=script, script_digest=digest)
