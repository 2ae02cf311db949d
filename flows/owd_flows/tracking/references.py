"""Versions by number or alias, and their listing: git's record joined with MLflow's."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from owd_core.errors import OwdError
from owd_core.stages.outputs import output_of
from owd_flows.tracking import backup
from owd_flows.workspace import Workspace, WorkspaceBusy, storage, versions
from owd_flows.workspace.objects import OutputLost
from owd_flows.workspace.versions import Version

if TYPE_CHECKING:
    from owd_flows.tracking.registry import Registry


@contextmanager
def _registry(workspace: Workspace) -> Iterator["Registry"]:
    """The registry, reconciled if it is the workspace's own: a command that reads fills no other server."""
    from owd_flows.tracking.client import mlflow_errors
    from owd_flows.tracking.reconciliation import reconcile
    from owd_flows.tracking.registry import Registry

    with mlflow_errors():
        if backup.is_own_registry(workspace) and not backup.is_reconciled(workspace):
            with suppress(WorkspaceBusy):
                reconcile(workspace, wait=False)
        yield Registry(workspace)


def resolve(workspace: Workspace, reference: str | None) -> Version:
    """The version that a number or an alias stands for; with neither, the one that the workspace holds."""
    if reference and reference.removeprefix("v").isdecimal():
        return versions.numbered(workspace, int(reference.removeprefix("v")))
    if not (current := versions.current(workspace)):
        raise OwdError(f"{workspace.root} has no version yet. `owd run` makes one.")
    if reference is None:
        return current
    with _registry(workspace) as registry:
        if version := registry.aliased(reference):
            return version
    raise OwdError(
        f"No version has the alias {reference} in MLflow. Name a version by its number (`owd history` lists them), "
        "or set MLFLOW_TRACKING_URI to the server that has it. `owd run` puts the versions on a new server."
    )


def model_folder(workspace: Workspace, version: Version) -> Path:
    """A version's detector, from DVC; or from MLflow if DVC has lost it."""
    with suppress(OutputLost):
        return storage.fetch_output(workspace, version.commit, output_of("package"))

    from owd_flows.tracking.model import recover_package

    with _registry(workspace) as registry:
        if entry := registry.entries().get(version.id):
            recover_package(workspace, registry.client, str(entry.run_id), version)
    return storage.fetch_output(workspace, version.commit, output_of("package"))


def listing(workspace: Workspace) -> list[dict[str, Any]]:
    if not (history := versions.history(workspace)):
        return []

    from owd_flows.tracking.registry import PROMOTION_TAG

    with _registry(workspace) as registry:
        entries, aliases = registry.entries(), registry.aliases()
    current, rows = versions.current(workspace), []
    for version in history:
        entry = entries.get(version.id)
        rows.append(
            {
                "version": version.version,
                "commit": version.commit,
                "date": version.date,
                "mlflow_run": entry.run_id if entry else version.mlflow_run,
                "model_version": int(entry.version) if entry else None,
                "aliases": [alias for alias, holder in aliases.items() if holder == version],
                "current": version == current,
                "changes": version.changes,
                "promotion": entry.tags.get(PROMOTION_TAG) if entry else None,
                "metrics": version.metrics,
            }
        )
    return rows
