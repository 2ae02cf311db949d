"""The gate that a new version passes to become the champion."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from owd_core.data.images import open_photo
from owd_core.data.records import Dataset, Detections
from owd_core.data.tables import read_dataset, read_detections
from owd_core.evaluation.scoring import score
from owd_core.params import Params
from owd_core.stages.outputs import output_of
from owd_flows.console import note, percent
from owd_flows.tracking.references import model_folder
from owd_flows.workspace import Workspace, storage
from owd_flows.workspace.objects import OutputLost
from owd_flows.workspace.versions import Metrics, Version, VersionRecord

GATES = ("AP", "APr")
ROUNDING = 1e-9


@dataclass(frozen=True)
class Decision:
    promoted: bool
    reason: str


def compare(new: Metrics, champion: Metrics, name: str, tolerance: float) -> Decision:
    """Promote if no worse overall or on rare classes, within the tolerance. An undefined metric is skipped."""
    findings, worse = [], False
    for key in GATES:
        ours, theirs = new.get(key), champion.get(key)
        if ours is not None and theirs is not None:
            findings.append(f"{key} {percent(ours)} against {percent(theirs)}")
            worse |= ours < theirs - tolerance - ROUNDING
    if not findings:
        return Decision(False, f"there are no `val` boxes to compare it with {name} on")
    verdict = "worse than" if worse else "no worse than"
    return Decision(not worse, f"{verdict} {name}: {', '.join(findings)}, tolerance {percent(tolerance)}")


def judge(workspace: Workspace, version: VersionRecord, champion: Version | None) -> Decision:
    """Judge the version that the workspace holds."""
    if champion is None:
        return Decision(True, "there was no champion")
    params = Params.load(workspace.root / "params.yaml")
    try:
        scored = _score(workspace, champion, version, params) if version.metrics.get("AP") is not None else {}
    except OutputLost:
        return Decision(False, f"the model of version {champion.version} is lost, so the two cannot be compared")
    return compare(version.metrics, scored, f"version {champion.version}", params.promote.tolerance)


def _score(workspace: Workspace, champion: Version, challenger: VersionRecord, params: Params) -> Metrics:
    """Score the champion by its challenger's rules. Its own metrics may be of other photos or other rare classes."""
    val = read_dataset(workspace.root / output_of("ingest", "val"))
    detections = _detections(workspace, champion, val, same_val=champion.data["val"] == challenger.data["val"])
    return score(val, detections, params.evaluate, read_dataset(workspace.root / output_of("split")))


def _detections(workspace: Workspace, champion: Version, val: Dataset, same_val: bool) -> Mapping[str, Detections]:
    if same_val:
        with suppress(OutputLost):
            return read_detections(
                storage.fetch_output(workspace, champion.commit, output_of("predict")) / "detector.parquet"
            )

    from owd_core.detector import Detector

    note(f"Version {champion.version} has no stored detections on this `val`, so it is scored again.")
    detector = Detector.load(model_folder(workspace, champion))
    images = (open_photo(workspace.root, sample.photo) for sample in val.samples)
    found = detector.detect(images, classes=[category.name for category in val.categories], threshold=0.0)
    return {sample.photo.sha: each for sample, each in zip(val.samples, found, strict=True)}
