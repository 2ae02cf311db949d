"""Versions as git holds them: `version.json` says which one a commit contains."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from functools import cache
from typing import Any

import yaml

from owd_core.errors import OwdError
from owd_core.stages.outputs import METRICS, output_of
from owd_flows.console import note
from owd_flows.workspace import FORMAT, INPUT_FILES, MANIFEST, STATE_FILES, Workspace, check_format, git, storage
from owd_flows.workspace.parameters import flatten

RECORD = "version.json"
PINS = "refs/owd/versions"
Metrics = dict[str, float | None]


@dataclass(frozen=True)
class VersionRecord:
    version: int
    mlflow_run: str
    state: str  # a digest of dvc.lock: of every stage's inputs and outputs
    data: dict[str, str]  # DVC's hash of each role
    changes: list[str]  # since the version that this one was made from
    metrics: Metrics

    @property
    def id(self) -> str:
        """What names the version for good: its commit can be amended, and two clones can reach one number."""
        return self.mlflow_run


@dataclass(frozen=True)
class Version(VersionRecord):
    commit: str
    date: str


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def _state(workspace: Workspace) -> str:
    return _digest(workspace.read("dvc.lock")) if (workspace.root / "dvc.lock").exists() else ""


def inputs_digest(workspace: Workspace) -> str:
    return _digest([workspace.read(file) for file in INPUT_FILES])


def _parse(text: str) -> dict[str, Any]:
    content = json.loads(text)
    check_format(content, RECORD)
    return {field.name: content[field.name] for field in fields(VersionRecord)}


@cache
def _version_at(workspace: Workspace, commit: str, date: str) -> Version:
    return Version(**_parse(git.show(workspace, commit, RECORD)), commit=commit, date=date)


def _pinned(workspace: Workspace) -> dict[str, Version]:
    lines = git.run(workspace, "for-each-ref", "--format=%(objectname) %(committerdate:iso-strict)", PINS).splitlines()
    return {version.id: version for version in (_version_at(workspace, *line.split()) for line in lines)}


def history(workspace: Workspace) -> list[Version]:
    """The versions of every branch, oldest first. A rollback commits an earlier record again, and adds none."""
    versions: dict[str, Version] = {}
    for starts in (["HEAD"], ["--branches", "--remotes"]):
        log = git.run(workspace, "log", "--reverse", "--diff-filter=AM", "--format=%H %cI", *starts, "--", RECORD)
        for version in (_version_at(workspace, *line.split()) for line in log.splitlines()):
            versions.setdefault(version.id, version)
    return sorted((versions | _pinned(workspace)).values(), key=lambda version: version.version)


def pin(workspace: Workspace) -> None:
    """Give each version a git ref, which keeps it through an amend, a rebase or the deletion of its branch."""
    pinned = _pinned(workspace)
    if updates := [f"update {PINS}/{each.id} {each.commit}\n" for each in history(workspace) if each.id not in pinned]:
        for lock in (git.folder(workspace) / PINS).glob("*.lock"):  # left by a kill, as nothing else writes here
            lock.unlink()
        git.run(workspace, "update-ref", "--stdin", stdin="".join(updates))


def push(workspace: Workspace) -> None:
    """Send the DVC remote, if there is one, whatever it lacks of any version."""
    numbers = {version.commit: str(version.version) for version in history(workspace)}
    if lost := storage.push(workspace, numbers):
        note(f"Not whole on the DVC remote, nor here: version {', '.join(map(numbers.__getitem__, lost))}.", "yellow")


def numbered(workspace: Workspace, number: int) -> Version:
    for version in history(workspace):
        if version.version == number:
            return version
    raise OwdError(f"There is no version {number}. `owd history` lists the versions, and `owd run` makes one.")


def current(workspace: Workspace) -> Version | None:
    """The version that the last commit holds: the newest, unless it was rolled back."""
    if not (text := git.show(workspace, "HEAD", RECORD)):
        return None
    record = VersionRecord(**_parse(text))
    return next(version for version in history(workspace) if version.id == record.id)


def unchanged(workspace: Workspace) -> Version | None:
    """The current version, if the stages' inputs and outputs are still the ones that made it."""
    version = current(workspace)
    return version if version and version.state == _state(workspace) else None


def read_metrics(workspace: Workspace) -> Metrics:
    return dict(json.loads((workspace.root / output_of("evaluate") / METRICS).read_bytes()))


def next_record(workspace: Workspace, mlflow_run: str, taken: int) -> VersionRecord:
    """The working state, which must be fully reproduced, as a version numbered above git's and above `taken`."""
    number = max([taken, *(version.version for version in history(workspace))]) + 1
    data = storage.data_hashes(workspace)
    return VersionRecord(
        number, mlflow_run, _state(workspace), data, _changes(workspace, data), read_metrics(workspace)
    )


def commit_version(workspace: Workspace, record: VersionRecord) -> Version:
    workspace.write(RECORD, json.dumps({"format": FORMAT, **asdict(record)}, indent=2) + "\n")
    git.commit(workspace, "\n".join([f"Version {record.version}", "", *record.changes]), *STATE_FILES, ".dvc/config")
    return numbered(workspace, record.version)


def commit_settings(workspace: Workspace) -> None:
    """Commit edits that change no result, such as a comment, a remote or the promotion tolerance."""
    git.commit(workspace, "Update settings", *INPUT_FILES, MANIFEST, "dvc.lock", ".dvc/config")


def _changes(workspace: Workspace, data: dict[str, str]) -> list[str]:
    parent = current(workspace)
    base = parent.commit if parent else git.run(workspace, "rev-list", "--max-parents=0", "HEAD").split()[0]

    def then_and_now(file: str) -> tuple[Any, Any]:
        return yaml.safe_load(git.show(workspace, base, file)), workspace.read(file)

    old, new = (
        {(each["role"], each["path"], each.get("split")): each for each in manifest["sources"]}
        for manifest in then_and_now(MANIFEST)
    )
    changes = []
    for key, source in (old | new).items():
        role = source["role"]
        name = f"{role} {source['path']}" + (f" ({source['split']})" if "split" in source else "")
        if key not in old or key not in new:
            changes.append(f"{'added' if key in new else 'removed'} {name}")
        elif old[key]["fingerprint"] != new[key]["fingerprint"] and parent and parent.data[role] != data[role]:
            changes.append(f"updated {name}")
    before, after = map(flatten, then_and_now("params.yaml"))
    changes += [
        f"set {key}={json.dumps(value, ensure_ascii=False)}" for key, value in after.items() if before.get(key) != value
    ]
    before, after = then_and_now("code.yaml")
    if parent and (stages := [stage for stage in after if before.get(stage) != after[stage]]):
        changes.append(f"new code in {', '.join(stages)}")
    return changes
