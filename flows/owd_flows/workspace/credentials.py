"""The password of the servers that `owd ui` starts, and where they are listening."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from owd_core.errors import OwdError
from owd_flows.workspace import Workspace

HOST, USER = "127.0.0.1", "admin"
SHORTEST = 12  # MLflow's rule


def new_password() -> str:
    return secrets.token_hex(16)


def password(workspace: Workspace) -> str:
    """Made at first use, in a file that only its owner reads. One that others can read is replaced."""
    file = workspace.private("password")
    if file.exists() and (file.stat().st_mode & 0o077 or not file.stat().st_size):
        file.unlink()
    with (
        suppress(FileExistsError),
        os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream,
    ):
        stream.write(new_password() + "\n")
    if len(text := file.read_text("utf-8").strip()) < SHORTEST:
        raise OwdError(f"The password in {file} has under {SHORTEST} characters. Delete the file to get a new one.")
    return text


@contextmanager
def announced(workspace: Workspace, server: str, port: int) -> Iterator[None]:
    """Tell the workspace's other commands that this port is its own "MLflow" or "Prefect"."""
    workspace.write(file := workspace.private(f"{server}.port"), str(port))
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def port_of(workspace: Workspace, server: str) -> int | None:
    try:
        return int(workspace.private(f"{server}.port").read_bytes())
    except FileNotFoundError:
        return None


def sign_in(workspace: Workspace) -> None:
    """Give the clients the password, if they are sent to this workspace's `owd ui` and have no other."""

    def is_own(server: str, variable: str) -> bool:
        port, address = port_of(workspace, server), urlsplit(os.environ.get(variable, "")).netloc
        return port is not None and address in (f"{HOST}:{port}", f"localhost:{port}")

    if is_own("MLflow", "MLFLOW_TRACKING_URI") and "MLFLOW_TRACKING_PASSWORD" not in os.environ:
        os.environ.update(MLFLOW_TRACKING_USERNAME=USER, MLFLOW_TRACKING_PASSWORD=password(workspace))
    if is_own("Prefect", "PREFECT_API_URL") and "PREFECT_API_AUTH_STRING" not in os.environ:
        os.environ["PREFECT_API_AUTH_STRING"] = f"{USER}:{password(workspace)}"
