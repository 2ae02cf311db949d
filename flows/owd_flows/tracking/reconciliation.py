"""Bring MLflow into line with git and the journal.

This one function publishes a new version, moves the champion, completes either after a kill, fills a clone's
registry, and rebuilds one that was lost.
"""

from owd_core.errors import OwdError
from owd_flows.console import note
from owd_flows.tracking import backup
from owd_flows.tracking.client import experiment_id, mlflow_errors
from owd_flows.tracking.model import PACKAGE
from owd_flows.tracking.registry import CHAMPION, PROMOTION_TAG, Registry
from owd_flows.tracking.runs import unfinished_runs
from owd_flows.workspace import Workspace, journal, storage, versions
from owd_flows.workspace.versions import Version

REGISTRY_LOCK = "registry.lock"  # apart from the workspace's, so that a version can be promoted during a run


def reconcile(workspace: Workspace, wait: bool = True) -> Registry:
    with workspace.locked(REGISTRY_LOCK, wait), mlflow_errors():
        versions.pin(workspace)
        registry, saved = Registry(workspace), backup.load(workspace)
        champion, current = registry.aliased(), versions.current(workspace)
        experiment_id(workspace, registry.client)
        _register_new(registry, current, saved.reasons)
        if champion and str(registry.entries()[champion.id].version) != _register(registry, champion, with_model=True):
            registry.set_alias(CHAMPION, champion)  # its run was purged, so it was registered again
        elif not champion and current:
            _restore_aliases(registry, saved.aliases, current)
        _replay_journal(registry)
        entries = registry.entries()
        reasons = {key: entry.tags[PROMOTION_TAG] for key, entry in entries.items() if PROMOTION_TAG in entry.tags}
        backup.save(workspace, {alias: version.id for alias, version in registry.aliases().items()}, reasons)
        return registry


def _register(registry: Registry, version: Version, with_model: bool) -> str:
    """Register a version, without its model if that cannot be had. Gives the model version."""
    try:
        return str(registry.register(version, with_model).version)
    except OwdError as error:
        note(f"MLflow lacks the model of version {version.version}. {error}", "yellow")
        return str(registry.register(version, with_model=False).version)


def _register_new(registry: Registry, current: Version | None, reasons: dict[str, str]) -> None:
    """Register in order, so that numbers agree. An earlier version that was deleted in MLflow stays so."""
    for version in registry.history.values():
        if version.id not in registry.entries() and (version.version > registry.last_number or version == current):
            _register(
                registry, version, version == current or storage.is_cached(registry.workspace, version.commit, PACKAGE)
            )
            if version.id in reasons:
                registry.set_reason(version, reasons[version.id])


def _restore_aliases(registry: Registry, saved: dict[str, str], current: Version) -> None:
    """The champion comes last, as a registry that has one counts as restored."""
    aliases = {alias: registry.history[key] for alias, key in saved.items() if key in registry.history}
    champion = aliases.pop(CHAMPION, current)
    for alias, version in (aliases | {CHAMPION: champion}).items():
        _register(registry, version, with_model=True)
        if version == champion and PROMOTION_TAG not in registry.entries()[version.id].tags:
            registry.set_reason(version, "there was no champion")
        registry.set_alias(alias, version)


def _replay_journal(registry: Registry) -> None:
    workspace = registry.workspace
    if promotion := journal.read(workspace, "promotion"):
        if version := registry.history.get(promotion["version"]):  # else the version was never committed
            _register(registry, version, with_model=promotion["promoted"])
            registry.set_reason(version, promotion["reason"], promotion["promoted"])
            if promotion["promoted"]:
                registry.set_alias(CHAMPION, version)
        journal.erase(workspace, "promotion")
    if abandoned := journal.read(workspace, "abandoned"):
        for run in unfinished_runs(workspace, registry.client, abandoned["attempt"]):
            if run.info.status == "RUNNING":
                registry.client.set_terminated(run.info.run_id, "KILLED")
        journal.erase(workspace, "abandoned")
