"""The gate that a new version passes to become the champion."""

from dataclasses import dataclass

from owd_core.data.images import open_photo
from owd_core.data.tables import read_dataset, read_detections
from owd_core.evaluation.scoring import score
from owd_core.params import Params
from owd_flows.console import note, percent
from owd_flows.workspace import Workspace, storage
from owd_flows.workspace.versions import Metrics, Version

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


def judge(workspace: Workspace, version: Version, champion: Version | None) -> Decision:
    """Judge the version that the workspace holds."""
    if champion is None:
        return Decision(True, "there was no champion")
    params = Params.load(workspace.root / "params.yaml")
    scored = _score(workspace, champion, version, params) if version.metrics.get("AP") is not None else {}
    return compare(version.metrics, scored, f"version {champion.version}", params.promote.tolerance)


def _score(workspace: Workspace, champion: Version, challenger: Version, params: Params) -> Metrics:
    """Score the champion by its challenger's rules. Its own metrics may be of other photos or other rare classes."""
    val = read_dataset(workspace.root / "out/ingest/val")
    if champion.data["val"] == challenger.data["val"]:
        folder = storage.fetch_output(workspace, champion.commit, "out/predict")
        detections = read_detections(folder / "detector.parquet")
    else:
        from owd_core.detector import Detector

        note(f"`val` has changed, so version {champion.version} is scored again.")
        detector = Detector.load(storage.fetch_output(workspace, champion.commit, "out/package"))
        images = (open_photo(workspace.root, sample.photo) for sample in val.samples)
        found = detector.detect(images, classes=[category.name for category in val.categories], threshold=0.0)
        detections = {sample.photo.sha: each for sample, each in zip(val.samples, found, strict=True)}
    return score(val, detections, params.evaluate, read_dataset(workspace.root / "out/split"))
