"""Commands that run flows."""

import os
from typing import Annotated

import typer

from owd_core.errors import OwdError
from owd_core.stages.outputs import output_of
from owd_flows.cli.options import Cluster, Executor, cluster_file, workspace_of


def run(
    context: typer.Context,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Write a value to params.yaml first. Repeatable."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="STAGE", help="Stop after this stage, and make no version.")
    ] = None,
    executor: Executor = None,
    cluster: Cluster = None,
) -> None:
    """Run the stages that are out of date, and make a version."""
    from owd_flows.console import say
    from owd_flows.executors.prefect_server import prefect_server
    from owd_flows.executors.preparation import RunRequest, prepare
    from owd_flows.workspace import parameters

    workspace = workspace_of(context)
    changes = parameters.parse_assignments(assignments or ())
    with prepare(workspace, RunRequest(changes, until, cluster_file(executor, cluster), scheduled=False)) as plan:
        if version := plan.up_to_date:
            say(f"Nothing changed: every stage is up to date, and this is still version {version.version}.")
            return
        with prefect_server(workspace):
            from owd_flows.pipeline import run_plan

            run_plan(plan)
    if not until:
        if any((pictures := workspace.root / output_of("evaluate") / "pictures").glob("*.jpg")):
            say(f"Detections drawn on `val`: {pictures}")
        say("`owd report` writes the report, and `owd ui` opens MLflow and Prefect.")


def ablate(
    context: typer.Context,
    names: Annotated[
        list[str] | None, typer.Argument(help="Such as no-memory or no-pseudo-labels. All by default.")
    ] = None,
    executor: Executor = None,
    cluster: Cluster = None,
) -> None:
    """Measure what each ingredient adds, as MLflow runs. The workspace is left alone."""
    from owd_flows.console import headline, percent, table
    from owd_flows.executors.prefect_server import prefect_server

    workspace = workspace_of(context)
    file = cluster_file(executor, cluster)
    with prefect_server(workspace):
        from owd_flows import ablation

        results = ablation.ablate(str(workspace.root), names, file)
    keys = headline(results.values())
    rows = [[name, *(percent(metrics.get(key)) for key in keys)] for name, metrics in results.items()]
    table(["ablation", *keys], rows, figures=keys)


def deploy(
    context: typer.Context,
    cron: Annotated[str, typer.Option(metavar="SCHEDULE", help='Such as "0 3 * * *".')],
    timezone: Annotated[str, typer.Option(metavar="NAME", help="Of the schedule.")] = "UTC",
    executor: Executor = None,
    cluster: Cluster = None,
) -> None:
    """Serve the flow on a schedule, against the Prefect server in PREFECT_API_URL."""
    workspace = workspace_of(context)
    if not os.environ.get("PREFECT_API_URL"):
        raise OwdError(
            "A schedule needs a Prefect server. Start one with `owd ui`, then set "
            "PREFECT_API_URL=http://127.0.0.1:4200/api, or name your team's."
        )
    os.environ.setdefault("PREFECT_CLIENT_MAX_RETRIES", "8")  # about eight minutes, for the server to restart in
    from owd_flows.cli.schedule import serve

    serve(workspace, cron, timezone, cluster_file(executor, cluster))
