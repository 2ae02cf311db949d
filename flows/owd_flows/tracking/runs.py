"""One MLflow run: live curves while the stages work, then everything that they made."""

import json
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from owd_core.errors import OwdError
from owd_core.params import Params
from owd_flows.workspace import Workspace, storage, versions
from owd_flows.workspace.parameters import flatten

Point = tuple[str, float, int]  # name, value, step
LONGEST_PARAM = 6000


def connect(workspace: Workspace) -> MlflowClient:
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.ERROR)
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")  # the default waits for minutes
    return MlflowClient(workspace.tracking_uri, workspace.tracking_uri)


@contextmanager
def mlflow_errors() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise OwdError(f"MLflow failed; check the server and MLFLOW_TRACKING_URI. {error.message}") from error


class Tracker:
    """The run for one set of inputs. It opens at first use, and a retry takes up the unfinished one."""

    def __init__(self, workspace: Workspace, attempt: str) -> None:
        self.workspace = workspace
        self.attempt = attempt
        self.client = connect(workspace)

    @cached_property
    def run_id(self) -> str:
        experiment = self._experiment()
        query = f"tags.`owd.attempt` = '{self.attempt}' and attributes.status != 'FINISHED'"
        for run in self.client.search_runs([experiment], query, max_results=1):
            self.client.update_run(run.info.run_id, status="RUNNING")
            return str(run.info.run_id)
        return str(self.client.create_run(experiment, tags={"owd.attempt": self.attempt}).info.run_id)

    @property
    def opened(self) -> bool:
        return "run_id" in vars(self)

    def _experiment(self) -> str:
        if experiment := self.client.get_experiment_by_name(self.workspace.name):
            return str(experiment.experiment_id)
        embedded = self.workspace.tracking_uri == f"sqlite:///{self.workspace.private('mlflow.db')}"
        artifacts = self.workspace.private("artifacts").as_uri() if embedded else None
        return str(self.client.create_experiment(self.workspace.name, artifacts))

    @contextmanager
    def marking_failure(self) -> Iterator[None]:
        with mlflow_errors():
            try:
                yield
            except BaseException as error:
                if self.opened:
                    status = "FAILED" if isinstance(error, Exception) else "KILLED"
                    self.client.set_terminated(self.run_id, status)
                raise

    def log_points(self, points: Iterable[Point]) -> None:
        now = int(time.time() * 1000)
        if metrics := [Metric(name, value, now, step) for name, value, step in points]:
            self.client.log_batch(self.run_id, metrics=metrics)

    def log_outputs(self, source: Workspace) -> None:
        """Record the parameters, data and results of a fully reproduced workspace. Safe to repeat."""
        params = Params.load(source.root / "params.yaml")
        # Params cannot change once logged, and the tolerance is the one that may differ between attempts.
        values = flatten(params.model_dump(mode="json", exclude={"promote"}))
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
        self.client.log_batch(self.run_id, params=[Param(key, text[:LONGEST_PARAM]) for key, text in texts.items()])
        self.tag({f"weights.{key}": reference for key, reference in params.models().items()})
        self._log_data(source)
        self._log_curves(source)

        mining = json.loads((source.root / "out/mine/metrics.json").read_bytes())
        metrics = versions.read_metrics(source) | {f"mine/{key}": value for key, value in mining.items()}
        self.log_points((key, value, 0) for key, value in metrics.items() if value is not None)

        self.client.log_artifact(self.run_id, str(source.root / "params.yaml"))
        self.client.log_artifacts(self.run_id, str(source.root / "out/evaluate"))
        rows = json.loads((source.root / "out/evaluate/per_class.json").read_bytes())
        if rows and "mlflow.loggedArtifacts" not in self.client.get_run(self.run_id).data.tags:
            columns = {key: [row.get(key) for row in rows] for key in rows[0]}
            self.client.log_table(self.run_id, columns, "tables/per_class.json")

    def _log_data(self, source: Workspace) -> None:
        inputs = [
            DatasetInput(
                Dataset(role, md5.removesuffix(".dir"), "local", json.dumps({"uri": f"data/{role}"})),
                [InputTag("mlflow.data.context", role)],
            )
            for role, md5 in storage.data_hashes(source).items()
            if any((source.root / "data" / role).iterdir())
        ]
        self.client.log_inputs(self.run_id, inputs)

    def _log_curves(self, source: Workspace) -> None:
        """Log the points that were not sent live, as their stage was restored or had run before."""
        for file in sorted(source.root.glob("out/*/curves.json")):
            for name, points in json.loads(file.read_bytes()).items():
                sent = {metric.step for metric in self.client.get_metric_history(self.run_id, name)}
                self.log_points((name, value, step) for step, value in points if step not in sent)

    def tag(self, tags: Mapping[str, object]) -> None:
        self.client.log_batch(self.run_id, tags=[RunTag(key, str(value)) for key, value in tags.items()])

    def finish(self, name: str) -> None:
        self.client.update_run(self.run_id, name=name)
        self.client.set_terminated(self.run_id)
