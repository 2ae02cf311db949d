"""The main flow: reproduce a workspace's stages, then record and publish the version that they made."""

from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Cancelled

from owd_flows.executors.preparation import RunPlan, RunRequest, prepare
from owd_flows.executors.runner import StageRunner, show_stages
from owd_flows.workspace import Workspace, WorkspaceBusy, journal, versions

SECONDS_BETWEEN_TRIES = [5.0, 30.0, 60.0, 120.0, 240.0]  # for MLflow to come back, once the stages have ended


@flow(name="owd")
def pipeline(
    workspace: str, until: str | None = None, cluster: str | None = None, scheduled: bool = False
) -> int | State[Any] | None:
    """Reproduce a workspace and, if anything changed, make a version. Returns its number."""
    request = RunRequest({}, until, cluster and str(Path(cluster).resolve()), scheduled)
    try:
        with prepare(Workspace.find(Path(workspace)), request) as plan:
            if plan.up_to_date:
                get_run_logger().info("Nothing changed since version %d.", plan.up_to_date.version)
                return plan.up_to_date.version
            return run_plan.fn(plan)
    except WorkspaceBusy as error:
        # In place of Prefect's concurrency limit, whose lease cancels the run that holds it if the server restarts.
        if scheduled:
            return Cancelled(message=str(error))
        raise


@flow(name="owd", validate_parameters=False)
def run_plan(plan: RunPlan) -> int | None:
    """The pipeline after its preparation. `owd run` enters here, so that an idle run never starts Prefect."""
    workspace, cluster = plan.workspace, plan.request.cluster
    if plan.request.until:
        show_stages(StageRunner(workspace, workspace.image_cache, cluster, None).run(plan.stages))
        return None

    from owd_flows.tracking import publishing, summary
    from owd_flows.tracking.client import TrackingError
    from owd_flows.tracking.reconciliation import reconcile
    from owd_flows.tracking.runs import open_run

    patient: dict[str, Any] = {
        "cache_policy": NO_CACHE,
        "retries": len(SECONDS_BETWEEN_TRIES),
        "retry_delay_seconds": SECONDS_BETWEEN_TRIES,
        "retry_condition_fn": lambda _task, _run, state: isinstance(state.data, TrackingError),
    }
    inputs = versions.inputs_digest(workspace)
    journal.write(workspace, "command", attempt=inputs)
    with open_run(workspace, attempt=inputs) as tracker:
        outcomes = StageRunner(workspace, workspace.image_cache, cluster, tracker).run(plan.stages)
        version, decision = task(name="record", **patient)(publishing.record)(workspace, tracker, inputs)
    task(name="publish", **patient)(reconcile)(workspace)
    show_stages(outcomes)
    summary.show_version(version)
    summary.show_unfound(workspace)
    get_run_logger().info(summary.show_decision(version, decision))
    versions.push(workspace)
    return int(version.version)
