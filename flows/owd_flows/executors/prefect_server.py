"""The Prefect server of one command: the user's where PREFECT_API_URL names one, else a child process.

Prefect's own temporary server shares the terminal's Ctrl-C, so it dies before the flow can record its end,
and it outlives a command that is killed. This one has its own session, and stops when its stdin closes.
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection

from owd_core.errors import OwdError
from owd_flows.workspace import Workspace
from owd_flows.workspace.credentials import HOST, USER, new_password


def prefect_home(workspace: Workspace) -> dict[str, str]:
    """The settings that keep Prefect's records in the workspace."""
    workspace.private("prefect").mkdir(exist_ok=True)
    return {"PREFECT_HOME": str(workspace.private("prefect"))}


@contextmanager
def prefect_server(workspace: Workspace) -> Iterator[None]:
    """Enter before importing Prefect, which reads its settings once."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # logs still reach its API
    if os.environ.get("PREFECT_API_URL"):
        check_prefect()
        yield
        return
    log = workspace.private("Prefect.log")
    credential = f"{USER}:{new_password()}"  # of this command alone
    os.environ.update(prefect_home(workspace), PREFECT_API_AUTH_STRING=credential)
    with socket.create_server((HOST, 0)) as listener, log.open("wb") as output:
        port = listener.getsockname()[1]
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            env={
                **os.environ,
                "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "",
                "PREFECT_SERVER_API_AUTH_STRING": credential,
            },
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    os.environ["PREFECT_API_URL"] = f"http://{HOST}:{port}/api"
    with server:
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        try:
            probe = HTTPConnection(HOST, port)  # it waits in the socket's queue until the server is ready
            probe.request("GET", "/api/health", headers={"Connection": "close"})
            probe.getresponse().close()
        except OSError:
            raise OwdError(f"The embedded Prefect server did not start. Its output is in {log}") from None
        try:
            yield
        finally:
            APILogWorker.drain_all(timeout=10)
            EventsWorker.drain_all(timeout=10)


def check_prefect() -> None:
    """Refuse in a line, where Prefect would in a page, when the named server does not answer or wants a password."""
    from prefect import get_client
    from prefect.exceptions import PrefectHTTPStatusError

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise OwdError(f"The Prefect server in PREFECT_API_URL does not answer: {error}")
        try:
            client.hello()
        except PrefectHTTPStatusError as refusal:
            raise OwdError(
                f"The Prefect server in PREFECT_API_URL answers {refusal.response.status_code}. If it asks for a "
                "password, set PREFECT_API_AUTH_STRING to USER:PASSWORD; `owd ui` shows its own as it starts."
            ) from None


def _serve(listener: socket.socket) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=True, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=5))

    def stop_with_the_command() -> None:
        sys.stdin.read()
        server.should_exit = True

    threading.Thread(target=stop_with_the_command, daemon=True).start()
    server.run([listener])


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
