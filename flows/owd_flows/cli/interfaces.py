"""How `owd ui` starts MLflow and Prefect: each on the workspace's records, and behind its own authentication."""

import os
from dataclasses import dataclass
from pathlib import Path

from owd_flows.executors.prefect_server import prefect_home
from owd_flows.tracking.client import connect, experiment_id, mlflow_errors
from owd_flows.workspace import Workspace
from owd_flows.workspace.credentials import HOST, USER, new_password, password

# Without the cache, MLflow hashes the password again for each of a page's dozens of requests.
MLFLOW_AUTH = """[mlflow]
default_permission = NO_PERMISSIONS
database_uri = sqlite:///{folder}/users.db
auth_cache_ttl_seconds = 60
"""


@dataclass(frozen=True)
class Interface:
    name: str
    port: int
    command: list[str]  # a module and its arguments, to run in `.owd`
    environment: dict[str, str]
    page: str  # the path of the workspace's runs


def mlflow_interface(workspace: Workspace, port: int, scratch: Path) -> Interface:
    """MLflow keeps its users in `scratch`, a new folder in `.owd`, so the password's file alone decides."""
    (scratch / "auth.ini").write_text(MLFLOW_AUTH.format(folder=scratch.name), "utf-8")
    environment = {
        "MLFLOW_AUTH_CONFIG_PATH": str(scratch / "auth.ini"),
        "MLFLOW_AUTH_ADMIN_USERNAME": USER,
        "MLFLOW_AUTH_ADMIN_PASSWORD": password(workspace),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": new_password(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = ["mlflow", "server", "--app-name", "basic-auth", "--workers", "1"]
    command += ["--backend-store-uri", workspace.tracking_uri, "--no-serve-artifacts"]
    command += ["--default-artifact-root", workspace.private("artifacts").as_uri()]
    with mlflow_errors():
        experiment = experiment_id(workspace, connect(workspace))
    page = f"/#/experiments/{experiment}/runs?workflowType=machine_learning"
    return Interface("MLflow", port, command, environment, page)


def prefect_interface(workspace: Workspace, port: int) -> Interface:
    origins = "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS"  # by default, any web page may call the API
    environment = {
        **prefect_home(workspace),
        origins: os.environ.get(origins, f"http://{HOST}:{port},http://localhost:{port}"),
        "PREFECT_SERVER_API_AUTH_STRING": f"{USER}:{password(workspace)}",
        "PREFECT_SERVER_UI_API_URL": "/api",  # wherever the browser found the page; by default, port 4200
    }
    return Interface("Prefect", port, ["prefect", "server", "start"], environment, "/runs")
