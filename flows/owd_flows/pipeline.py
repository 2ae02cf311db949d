"""The main flow: reproduce a workspace's stages, then record and publish the version that they made."""

from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Cancelled

from owd_flows.executors.flow_run import name_run, summarise
from owd_flows.executors.preparation import RunPlan, RunRequest, prepare
from owd_flows.executors.runner import StageRunner, show_stages
from owd_flows.workspace import Workspace, WorkspaceBusy, journal, versions
from owd_flows.workspace.versions import Version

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
                name_run(plan.workspace, f"still version {plan.up_to_date.version}")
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
    name_run(workspace, f"until {plan.request.until}" if plan.request.until else "towards a new version")
    if plan.request.until:
        show_stages(StageRunner(workspace, workspace.image_cache, cluster, None).run(plan.stages))
        return None

    from owd_flows.tracking import publishing, summary
    from owd_flows.tracking.client import TrackingError, run_address
    from owd_flows.tracking.promotion import Decision
    from owd_flows.tracking.reconciliation import reconcile
    from owd_flows.tracking.runs import open_run

    patient: dict[str, Any] = {
        "cache_policy": NO_CACHE,
        "retries": len(SECONDS_BETWEEN_TRIES),
        "retry_delay_seconds": SECONDS_BETWEEN_TRIES,
        "retry_condition_fn": lambda _task, _run, state: isinstance(state.data, TrackingError),
    }

    @task(task_run_name="record", **patient)
    def record() -> tuple[Version, Decision | None]:
        version, decision = publishing.record(workspace, tracker, inputs)
        made = "Logged the outputs to MLflow, and committed" if decision else "The outputs are still those of"
        get_run_logger().info("%s version %d, commit %.8s.", made, version.version, version.commit)
        return version, decision

    @task(task_run_name="publish", **patient)
    def publish() -> str:
        registry = reconcile(workspace)
        champion = registry.aliased()
        get_run_logger().info(
            "MLflow's registry has %d of %d versions. The champion is version %s.",
            *(len(registry.entries()), len(registry.history), champion and champion.version),
        )
        return run_address(workspace, str(registry.entries()[version.id].run_id))

    inputs = versions.inputs_digest(workspace)
    journal.write(workspace, "command", attempt=inputs)
    with open_run(workspace, attempt=inputs) as tracker:
        outcomes = StageRunner(workspace, workspace.image_cache, cluster, tracker).run(plan.stages)
        version, decision = record()
    address = publish()
    show_stages(outcomes)
    summary.show_version(version)
    summary.show_unfound(workspace)
    get_run_logger().info(verdict := summary.show_decision(version, decision))
    name_run(workspace, f"{'' if decision else 'still '}version {version.version}")
    summarise(version, verdict, outcomes, address)
    versions.push(workspace)
    return int(version.version)
