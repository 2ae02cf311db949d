"""Arguments that several commands take."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from owd_core.errors import OwdError

if TYPE_CHECKING:
    from owd_flows.workspace import Workspace

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Model = Annotated[str, typer.Option(metavar="REF", help="A version number or an MLflow alias.")]
Executor = Annotated[
    Literal["local", "kubernetes"] | None,
    typer.Option(help="Where the stages run: locally, unless --cluster is given.", show_default=False),
]
Cluster = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The cluster file, for Kubernetes; or set OWD_CLUSTER.")
]


def workspace_of(context: typer.Context) -> "Workspace":
    """The workspace that the command names, with whatever was interrupted there finished or undone."""
    from owd_flows.workspace import Workspace, credentials, recovery

    workspace = Workspace.find(context.obj)
    credentials.sign_in(workspace)
    recovery.recover_if_idle(workspace)
    return workspace


def cluster_file(executor: str | None, cluster: Path | None) -> str | None:
    """The checked cluster file's absolute path, or None for a local run."""
    if executor == "local" and cluster:
        raise OwdError("--cluster is for --executor kubernetes, not for a local run.")
    if executor != "kubernetes" and not cluster:
        return None
    if not (file := cluster or os.environ.get("OWD_CLUSTER")):
        raise OwdError("--executor kubernetes needs a cluster file. Give --cluster FILE, or set OWD_CLUSTER.")
    from owd_flows.executors.kubernetes import load_cluster

    load_cluster(Path(file))
    return str(Path(file).resolve())
