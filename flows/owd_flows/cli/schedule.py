"""Serve the flow on a schedule."""

import os

from prefect.client.schemas.schedules import CronSchedule
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from owd_core.errors import OwdError
from owd_flows.console import say
from owd_flows.executors.prefect_server import check_prefect
from owd_flows.pipeline import pipeline
from owd_flows.workspace import Workspace


def serve(workspace: Workspace, cron: str, timezone: str, cluster: str | None) -> None:
    """Serve until interrupted. A run that falls due while the last still works is dropped, not queued."""
    try:
        schedule = CronSchedule(cron=cron, timezone=timezone)
    except ValidationError as error:
        raise OwdError(f"The schedule {cron!r} in {timezone} is not valid: {error.errors()[0]['msg']}") from None
    check_prefect()
    server = os.environ["PREFECT_API_URL"].removesuffix("/api")
    say(f"Serving owd/{workspace.name} on the schedule {cron!r} ({timezone}), at {server}. Ctrl-C stops it.")
    pipeline.serve(
        workspace.name,
        schedules=[schedule],
        parameters={"workspace": str(workspace.root), "cluster": cluster, "scheduled": True},
        entrypoint_type=EntrypointType.MODULE_PATH,
        print_starting_message=False,
    )
