"""The connection to MLflow, and the upkeep of the embedded database."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from owd_core.errors import OwdError
from owd_flows.console import note
from owd_flows.workspace import Workspace
from owd_flows.workspace.credentials import HOST, port_of
from owd_flows.workspace.parameters import CREDENTIALS

ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


class TrackingError(OwdError):
    """MLflow failed, or did not answer."""


@contextmanager
def mlflow_errors() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code == "UNAUTHENTICATED":  # which no retry would mend
            raise OwdError(
                "The MLflow server in MLFLOW_TRACKING_URI asks for a password. Set MLFLOW_TRACKING_USERNAME and "
                "MLFLOW_TRACKING_PASSWORD; `owd ui` shows its own as it starts."
            ) from error
        raise TrackingError(f"MLflow failed; check the server and MLFLOW_TRACKING_URI. {error.message}") from error


def connect(workspace: Workspace) -> MlflowClient:
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.ERROR)
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")  # the default waits for minutes
    if database := workspace.embedded_database:
        _repair(workspace, database)
    return MlflowClient(workspace.tracking_uri, workspace.tracking_uri)


def experiment_id(workspace: Workspace, client: MlflowClient) -> str:
    """The workspace's experiment, which is made or undeleted if need be."""
    if not (experiment := client.get_experiment_by_name(workspace.name)):
        artifacts = workspace.private("artifacts").as_uri() if workspace.embedded_database else None
        return str(client.create_experiment(workspace.name, artifacts))
    if experiment.lifecycle_stage != "active":
        note(f"The MLflow experiment {workspace.name} holds this workspace's versions, so it is restored.", "yellow")
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


def run_address(workspace: Workspace, run_id: str) -> str:
    """A run's page: on the tracking server, or else where `owd ui` serves it or by default would."""
    server = CREDENTIALS.sub("", workspace.tracking_uri).rstrip("/")
    if not server.startswith(("http:", "https:")):
        server = f"http://{HOST}:{port_of(workspace, 'MLflow') or 5000}"
    with mlflow_errors():
        return f"{server}/#/experiments/{experiment_id(workspace, connect(workspace))}/runs/{run_id}"


@cache
def _repair(workspace: Workspace, database: Path) -> None:
    """Leave a sound database, whose artifacts are where the workspace is now."""
    with workspace.locked("mlflow.lock", wait=True):
        if database.exists() and not _is_sound(database):
            kept = database.replace(database.with_suffix(".db.damaged"))
            note(f"MLflow's database is damaged. It is now {kept}, and a new one is made from git and DVC.", "yellow")
        if not database.exists():
            # MLflow makes its tables in many steps, and cannot open a database that has only some.
            temporary = database.with_suffix(".db.new")
            for leftover in database.parent.glob(f"{database.name}*-journal"):
                leftover.unlink()
            temporary.unlink(missing_ok=True)
            MlflowClient(f"sqlite:///{temporary}").search_experiments()
            temporary.replace(database)
        _relocate(database, workspace.private("artifacts").as_uri())


def _is_sound(database: Path) -> bool:
    try:
        with closing(sqlite3.connect(database, timeout=60)) as connection:
            tables = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
            return bool(tables and connection.execute("PRAGMA quick_check").fetchone()[0] == "ok")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return False
        raise TrackingError(f"{database} cannot be opened: {error}") from error


def _relocate(database: Path, artifacts: str) -> None:
    """MLflow stores absolute paths, and has no call that changes them."""
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        moved = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE ? AND artifact_location != ?"
        for (former,) in connection.execute(moved, ("file:%/.owd/artifacts", artifacts)).fetchall():
            for table, column in ARTIFACT_COLUMNS:
                connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (former, artifacts))
