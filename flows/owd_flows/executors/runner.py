"""Stages as Prefect tasks: one for each stage that `dvc.yaml` declares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from owd_core.errors import OwdError
from owd_flows.console import note, progress_bars, say, table
from owd_flows.console.stage_bars import StageBars
from owd_flows.executors import local
from owd_flows.executors.local import Event, Outcome, StageFailed
from owd_flows.executors.narration import Narrator
from owd_flows.workspace import Workspace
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
        """Run a stage if it is due. `after` is how Prefect learns the graph's edges."""
        narrator = Narrator(self.workspace, stage.name, get_run_logger().info)
        outcome = self._reproduce(stage, narrator) if stage.due else Outcome(stage.name, "up to date")
        narrator.end(outcome)
        return outcome

    def _reproduce(self, stage: Stage, narrator: Narrator) -> Outcome:
        logger = get_run_logger()
        narrator.start()
        with progress_bars() as display:
            bars = StageBars(display, stage.name)

            def listen(events: list[Event]) -> None:
                for event in events:
                    if event["event"] == "progress":
                        bars.update(event["file"], event["task"], event["done"], event["total"])
                    elif event["event"] == "note":
                        note(f"{stage.name}: {event['text']}")
                    elif event["event"] == "log":
                        logger.info("%s", event["text"])
                narrator.hear(events)
                if self.tracker:
                    points = (event for event in events if event["event"] == "metric")
                    self.tracker.log_points((each["name"], each["value"], each["step"]) for each in points)

            outcome = local.reproduce(self.workspace, stage.name, self.environment, listen)
        if outcome.how != "up to date":
            note(f"{stage.name:<18} {outcome.how:<8} {outcome.seconds:7.1f} s", "dim")
        if self.tracker and outcome.how == "ran":
            self.tracker.seconds[stage.name] = round(outcome.seconds, 1)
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


def show_stages(outcomes: Sequence[Outcome]) -> None:
    worked = [each for each in outcomes if each.how != "up to date"]
    if worked:
        rows = [(each.stage, each.how, f"{each.seconds:.1f}") for each in worked]
        total = ("all", "", f"{sum(each.seconds for each in worked):.1f}")
        table(["stage", "", "seconds"], [*rows, total], figures=["seconds"])
    if idle := len(outcomes) - len(worked):
        say(f"{idle} of {len(outcomes)} stages were up to date.")
