"""The Prefect flow: one task for each stage that `dvc.yaml` declares, then the version."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from rich.progress import TaskID

from owd_core.errors import OwdError
from owd_flows.cli import summary
from owd_flows.console import note, progress_bars
from owd_flows.executors import local
from owd_flows.executors.local import Event, Outcome, StageFailed
from owd_flows.workspace import Workspace, preparation, storage, versions
from owd_flows.workspace.graph import Stage

if TYPE_CHECKING:
    from owd_flows.tracking.runs import Tracker


class StageRunner:
    """Runs stages one at a time, and passes what they report to the terminal, Prefect and MLflow."""

    def __init__(self, workspace: Workspace, cache: Path, cluster: str | None, tracker: "Tracker | None") -> None:
        self.workspace = workspace
        self.cluster = cluster
        self.tracker = tracker
        self.environment = {"OWD_CACHE_DIR": str(cache), "OWD_CLUSTER": cluster or ""}

    def run(self, stages: Sequence[Stage]) -> list[Outcome]:
        outcomes: dict[str, Outcome] = {}
        with self._clearing_jobs():
            for stage in stages:
                step = task(
                    name=stage.name,
                    task_run_name=stage.name,
                    cache_policy=NO_CACHE,
                    retries=1,
                    retry_condition_fn=_worth_retrying,
                )(self._run_stage)
                outcomes[stage.name] = step(stage, [outcomes[name] for name in stage.needs])
        return list(outcomes.values())

    def _run_stage(self, stage: Stage, after: list[Outcome]) -> Outcome:
        """`after` is how Prefect learns the graph's edges."""
        if not stage.due:
            return Outcome(stage.name, "up to date")
        logger = get_run_logger()
        with progress_bars() as bars:
            rows: dict[str, TaskID] = {}
            tasks: dict[str, str] = {}
            waiting = bars.add_task(stage.name, total=None)

            def listen(events: list[Event]) -> None:
                for event in events:
                    if event["event"] == "progress":
                        bars.update(waiting, visible=False)
                        file, name = event["file"], f"{stage.name}: {event['task']}"
                        if tasks.get(file) != name:
                            if file in rows:
                                bars.remove_task(rows[file])
                            tasks[file], rows[file] = name, bars.add_task(name)
                        bars.update(rows[file], completed=event["done"], total=event["total"])
                    elif event["event"] == "note":
                        note(f"{stage.name}: {event['text']}")
                    elif event["event"] == "log":
                        logger.info("%s", event["text"])
                if self.tracker:
                    points = (event for event in events if event["event"] == "metric")
                    self.tracker.log_points((each["name"], each["value"], each["step"]) for each in points)

            outcome = local.reproduce(self.workspace, stage.name, self.environment, listen)
        if outcome.how != "up to date":
            note(f"{stage.name:<18} {outcome.how:<8} {outcome.seconds:7.1f} s", "dim")
        if self.tracker and outcome.how == "ran":
            self.tracker.log_points([(f"seconds/{stage.name.replace('@', '/')}", outcome.seconds, 0)])
        return outcome

    @contextmanager
    def _clearing_jobs(self) -> Iterator[None]:
        if not self.cluster:
            yield
            return
        from owd_flows.executors.kubernetes import load_cluster, remove_jobs

        cluster = load_cluster(Path(self.cluster))
        try:
            yield
        finally:
            remove_jobs(cluster, self.workspace.root)


def _worth_retrying(_task: object, _run: object, state: State[Any]) -> bool:
    return not isinstance(state.data, OwdError) or (isinstance(state.data, StageFailed) and state.data.worth_retrying)


@flow(name="owd")
def pipeline(
    workspace: str, until: str | None = None, cluster: str | None = None, scheduled: bool = False
) -> int | None:
    """Reproduce a workspace and, if anything changed, make a version. Returns its number."""
    here = Workspace.find(Path(workspace))
    cluster = cluster and str(Path(cluster).resolve())
    with here.locked():
        stages = preparation.prepare(here, {}, until, scheduled)
        if until:
            summary.show_stages(StageRunner(here, here.image_cache, cluster, None).run(stages))
            return None
        if version := preparation.settled(here, stages):
            preparation.close_idle(here)
            get_run_logger().info("Nothing changed since version %d.", version.version)
            return version.version
        return _make_version(here, stages, cluster)


def _make_version(workspace: Workspace, stages: Sequence[Stage], cluster: str | None) -> int:
    from owd_flows.tracking import publishing
    from owd_flows.tracking.registry import Registry
    from owd_flows.tracking.runs import Tracker, mlflow_errors

    inputs = versions.inputs_digest(workspace)
    tracker = Tracker(workspace, attempt=inputs)
    with tracker.marking_failure():
        # An unreachable server, or a name that another workspace has, should fail before the work.
        Registry(workspace).holder()
        outcomes = StageRunner(workspace, workspace.image_cache, cluster, tracker).run(stages)
        if versions.inputs_digest(workspace) != inputs:
            raise OwdError("The parameters or the data were edited during the run, so it made no version. Run again.")
        version = task(name="record", cache_policy=NO_CACHE)(publishing.record)(workspace, tracker)
    with mlflow_errors():
        decision = task(name="promote", cache_policy=NO_CACHE)(publishing.gate)(workspace, version)
    preparation.mark_published(workspace, version)
    summary.show_stages(outcomes)
    summary.show_version(version)
    get_run_logger().info(summary.show_decision(version, decision))
    storage.push(workspace)
    return version.version
