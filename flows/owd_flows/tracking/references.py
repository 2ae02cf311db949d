"""Versions by number or alias, and their listing: git's record joined with MLflow's."""

from typing import Any

from owd_core.errors import OwdError
from owd_flows.workspace import Workspace, versions
from owd_flows.workspace.versions import Version


def resolve(workspace: Workspace, reference: str | None) -> Version:
    """The version that a number or an alias stands for; with neither, the one that the workspace holds."""
    if reference and reference.removeprefix("v").isdecimal():
        return versions.numbered(workspace, int(reference.removeprefix("v")))
    if not (current := versions.current(workspace)):
        raise OwdError(f"{workspace.root} has no version yet. `owd run` makes one.")
    if reference is None:
        return current

    from owd_flows.tracking.registry import Registry
    from owd_flows.tracking.runs import mlflow_errors

    with mlflow_errors():
        if version := Registry(workspace).aliased(reference):
            return version
    raise OwdError(
        f"No version has the alias {reference} in MLflow. Name a version by its number (`owd history` lists "
        "them), or set MLFLOW_TRACKING_URI to the server that has it. A fresh clone needs `owd run` first."
    )


def listing(workspace: Workspace) -> list[dict[str, Any]]:
    if not (history := versions.history(workspace)):
        return []

    from owd_flows.tracking.registry import PROMOTION_TAG, Registry
    from owd_flows.tracking.runs import mlflow_errors

    with mlflow_errors():
        registry = Registry(workspace)
        entries, aliases = registry.entries(), registry.aliases()
    current, rows = versions.current(workspace), []
    for version in history:
        entry = entries.get(version.commit)
        rows.append(
            {
                "version": version.version,
                "commit": version.commit,
                "date": version.date,
                "mlflow_run": entry.run_id if entry else version.mlflow_run,
                "model_version": int(entry.version) if entry else None,
                "aliases": [alias for alias, commit in aliases.items() if commit == version.commit],
                "current": version == current,
                "changes": version.changes,
                "promotion": entry.tags.get(PROMOTION_TAG) if entry else None,
                "metrics": version.metrics,
            }
        )
    return rows
