"""One MLflow run: live curves while the stages work, then everything that they made."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from owd_core.params import Params
from owd_core.stages.outputs import METRICS, output_of
from owd_flows.console import HEADLINE
from owd_flows.tracking.client import connect, experiment_id, mlflow_errors
from owd_flows.workspace import Workspace, storage, versions
from owd_flows.workspace.parameters import CREDENTIALS, flatten
from owd_flows.workspace.versions import Metrics

Point = tuple[str, float, int]  # name, value, step
LONGEST_PARAM = 6000
EMPTY_FOLDER = "d751713988987e9331980363e24189ce.dir"  # DVC's hash of a role with no source


def unfinished_runs(workspace: Workspace, client: MlflowClient, attempt: str) -> list[Any]:
    query = f"tags.`owd.attempt` = '{attempt}' and attributes.status != 'FINISHED'"
    return list(client.search_runs([experiment_id(workspace, client)], query))


@contextmanager
def open_run(workspace: Workspace, attempt: str) -> Iterator["Tracker"]:
    """The run for one set of inputs, marked as failed if the block fails. A retry takes up the unfinished one."""
    with mlflow_errors():
        client = connect(workspace)
        if earlier := unfinished_runs(workspace, client, attempt):
            run_id = earlier[0].info.run_id
            client.update_run(run_id, status="RUNNING")
        else:
            run_id = client.create_run(experiment_id(workspace, client), tags={"owd.attempt": attempt}).info.run_id
        try:
            yield Tracker(client, run_id)
        except BaseException as error:
            with suppress(MlflowException):
                client.set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
            raise


class Tracker:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.run_id = client, run_id
        self.seconds: dict[str, float] = {}  # of each stage that ran
        self._unsent: list[Metric] = []
        self._sender: Thread | None = None

    def log_points(self, points: Iterable[Point]) -> None:
        """Send points in the background. Those that MLflow does not take are kept, and go with the next."""
        self._queue(points)
        if self._unsent and not (self._sender and self._sender.is_alive()):
            self._sender = Thread(target=self._try_sending, daemon=True)
            self._sender.start()

    def _queue(self, points: Iterable[Point]) -> None:
        now = int(time.time() * 1000)
        self._unsent.extend([Metric(name, value, now, step) for name, value, step in points])

    def _try_sending(self) -> None:
        with suppress(MlflowException):
            self._send()

    def _send(self) -> None:
        while batch := self._unsent[:]:
            self.client.log_batch(self.run_id, metrics=batch)
            del self._unsent[: len(batch)]

    def flush(self, points: Iterable[Point] = ()) -> None:
        """Send these points and all that are left, or fail."""
        if self._sender:
            self._sender.join()
        self._queue(points)
        self._send()

    def log_outputs(self, source: Workspace) -> None:
        """Record the parameters, data and results of a fully reproduced workspace. Safe to repeat."""
        self.flush()
        params = Params.load(source.root / "params.yaml")
        mining = json.loads((source.root / output_of("mine") / METRICS).read_bytes())
        metrics = versions.read_metrics(source) | {f"mine/{key}": value for key, value in mining.items()}
        self.log_summary(params.model_dump(mode="json"), storage.data_hashes(source), metrics)
        self.tag({f"weights.{key}": reference for key, reference in params.models().items()})
        self._log_curves(source)
        self._log_table("seconds", [{"stage": k, "seconds": v} for k, v in self.seconds.items()])
        self.client.log_artifact(self.run_id, str(source.root / "params.yaml"))
        self.log_evaluation(source.root / output_of("evaluate"))

    def log_summary(self, params: Mapping[str, Any], data: Mapping[str, str], metrics: Metrics) -> None:
        """Record what git holds of a version: its parameters, each role's DVC hash, and its metrics."""
        # Params cannot change once logged, and the tolerance is the one that may differ between attempts.
        values = flatten({key: value for key, value in params.items() if key != "promote"})
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
        self.client.log_batch(
            self.run_id, params=[Param(key, CREDENTIALS.sub("", text)[:LONGEST_PARAM]) for key, text in texts.items()]
        )
        inputs = [
            DatasetInput(
                Dataset(role, md5.removesuffix(".dir"), "local", json.dumps({"uri": f"data/{role}"})),
                [InputTag("mlflow.data.context", role)],
            )
            for role, md5 in data.items()
            if md5 != EMPTY_FOLDER
        ]
        self.client.log_inputs(self.run_id, inputs)
        # MLflow gives each metric a row and a chart, so all of them would bury AP and the training curves.
        self.flush((key, value, 0) for key in HEADLINE if (value := metrics.get(key)) is not None)
        self._log_table("metrics", [{"key": key, "value": value} for key, value in metrics.items()])

    def log_evaluation(self, folder: Path) -> None:
        """Record the `evaluate` stage's output, with its evidence and its figures per class as tables."""
        self.client.log_artifacts(self.run_id, str(folder))
        self._log_table("evidence", json.loads((folder / "evidence.json").read_bytes())["rows"])
        self._log_table("per_class", json.loads((folder / "per_class.json").read_bytes()))

    def _log_table(self, name: str, rows: Sequence[Mapping[str, object]]) -> None:
        """Log `tables/NAME.json`, unless the run has it: MLflow would add the rows a second time."""
        file = f"tables/{name}.json"
        if rows and file not in self.client.get_run(self.run_id).data.tags.get("mlflow.loggedArtifacts", ""):
            self.client.log_table(self.run_id, {key: [row.get(key) for row in rows] for key in rows[0]}, file)

    def _log_curves(self, source: Workspace) -> None:
        """Log the points that were not sent live, as their stage was restored or had run before."""
        for file in sorted(source.root.glob("out/*/curves.json")):
            for name, points in json.loads(file.read_bytes()).items():
                sent = {metric.step for metric in self.client.get_metric_history(self.run_id, name)}
                self.flush((name, value, step) for step, value in points if step not in sent)

    def tag(self, tags: Mapping[str, object]) -> None:
        self.client.log_batch(self.run_id, tags=[RunTag(key, str(value)) for key, value in tags.items()])

    def finish(self, name: str) -> None:
        self.client.update_run(self.run_id, name=name)
        self.client.set_terminated(self.run_id)
