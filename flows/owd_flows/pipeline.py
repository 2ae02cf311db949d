"""The main flow: reproduce a workspace's stages, then record and gate the version that they made."""

from pathlib import Path

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from owd_core.errors import OwdError
from owd_flows.executors.runner import StageRunner, show_stages
from owd_flows.workspace import Workspace, preparation, storage, versions
from owd_flows.workspace.preparation import RunPlan


@flow(name="owd")
def pipeline(
    workspace: str, until: str | None = None, cluster: str | None = None, scheduled: bool = False
) -> int | None:
    """Reproduce a workspace and, if anything changed, make a version. Returns its number."""
    with preparation.prepare(Workspace.find(Path(workspace)), {}, until, scheduled) as plan:
        if plan.up_to_date:
            get_run_logger().info("Nothing changed since version %d.", plan.up_to_date.version)
            return plan.up_to_date.version
        return run_plan.fn(plan, cluster and str(Path(cluster).resolve()))


@flow(name="owd", validate_parameters=False)
def run_plan(plan: RunPlan, cluster: str | None) -> int | None:
    """The pipeline after its preparation. `owd run` enters here, so that an idle run never starts Prefect."""
    from owd_flows.tracking import publishing, summary
    from owd_flows.tracking.registry import Registry
    from owd_flows.tracking.runs import Tracker, mlflow_errors

    workspace = plan.workspace
    if plan.until:
        show_stages(StageRunner(workspace, workspace.image_cache, cluster, None).run(plan.stages))
        return None
    inputs = versions.inputs_digest(workspace)
    tracker = Tracker(workspace, attempt=inputs)
    with tracker.marking_failure():
        # An unreachable server, or a name that another workspace has, should fail before the work.
        Registry(workspace).aliased()
        outcomes = StageRunner(workspace, workspace.image_cache, cluster, tracker).run(plan.stages)
        if versions.inputs_digest(workspace) != inputs:
            raise OwdError("The parameters or the data were edited during the run, so it made no version. Run again.")
        version = task(name="record", cache_policy=NO_CACHE)(publishing.record)(workspace, tracker)
    with mlflow_errors():
        decision = task(name="promote", cache_policy=NO_CACHE)(publishing.gate)(workspace, version)
    preparation.mark_published(workspace, version)
    show_stages(outcomes)
    summary.show_version(version)
    summary.show_unfound(workspace)
    get_run_logger().info(summary.show_decision(version, decision))
    storage.push(workspace)
    return version.version
