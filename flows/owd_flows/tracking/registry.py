"""Versions as MLflow holds them: one registered model, with a model version and a run for each."""

from contextlib import suppress

import yaml
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from owd_core.errors import OwdError
from owd_core.stages.outputs import output_of
from owd_flows.tracking import model
from owd_flows.tracking.client import connect, experiment_id
from owd_flows.tracking.runs import Tracker
from owd_flows.workspace import MANIFEST, Workspace, git, storage, versions
from owd_flows.workspace.objects import OutputLost
from owd_flows.workspace.parameters import CREDENTIALS
from owd_flows.workspace.report import report_of
from owd_flows.workspace.versions import Version

CHAMPION = "champion"
ID_TAG, COMMIT_TAG, NUMBER_TAG, PROMOTION_TAG = "owd.id", "owd.commit", "owd.version", "owd.promotion"


class Registry:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.name = workspace.name
        self.client = connect(workspace)
        self.history = {version.id: version for version in versions.history(workspace)}
        found = self.client.search_model_versions(f'name = "{self.name}"')
        self._by_number = {int(entry.version): entry for entry in found}

    @property
    def last_number(self) -> int:
        return max(self._by_number, default=0)

    def _version_of(self, entry: ModelVersion) -> Version | None:
        """Release 0.1.0 tagged a model version with its commit alone."""
        same_commit = (each for each in self.history.values() if each.commit == entry.tags.get(COMMIT_TAG))
        return self.history.get(str(entry.tags.get(ID_TAG, entry.run_id))) or next(same_commit, None)

    def entries(self) -> dict[str, ModelVersion]:
        """The newest model version of each of the workspace's versions, by id."""
        pairs = ((self._version_of(entry), entry) for _, entry in sorted(self._by_number.items()))
        return {version.id: entry for version, entry in pairs if version}

    def _aliased_entries(self) -> dict[str, ModelVersion]:
        aliases = self.client.get_registered_model(self.name).aliases if self._by_number else {}
        return {alias: self._by_number[int(n)] for alias, n in aliases.items() if int(n) in self._by_number}

    def aliases(self) -> dict[str, Version]:
        pairs = ((alias, self._version_of(entry)) for alias, entry in self._aliased_entries().items())
        return {alias: version for alias, version in pairs if version}

    def aliased(self, alias: str = CHAMPION) -> Version | None:
        """The version that has an alias. One that the workspace does not know is refused."""
        if not (entry := self._aliased_entries().get(alias)):
            return None
        if version := self._version_of(entry):
            return version
        raise OwdError(
            f"In MLflow, {self.name}@{alias} is model version {entry.version}, which this workspace did not make. "
            f"Get it with `git pull`; or, if another workspace has that name, change `name` in {MANIFEST}."
        )

    def register(self, version: Version, with_model: bool) -> ModelVersion:
        """Give a version whatever it lacks of a finished run, the model's files and a model version."""
        entry = self.entries().get(version.id)
        if entry and not self._has_run(str(entry.run_id)):
            entry = None
        run_id = str(entry.run_id) if entry else self._finished_run(version)
        if with_model and not model.has_model(self.client, run_id):
            model.log_model(self.workspace, self.client, run_id, version)
        return entry or self._create(version, run_id)

    def set_alias(self, alias: str, version: Version) -> None:
        self.client.set_registered_model_alias(self.name, alias, self.entries()[version.id].version)

    def set_reason(self, version: Version, reason: str, promoted: bool | None = None) -> None:
        """Record why a version is the champion, or is not: on its model version, and on its run."""
        entry = self.entries()[version.id]
        self.client.set_model_version_tag(self.name, entry.version, PROMOTION_TAG, reason)
        entry.tags[PROMOTION_TAG] = reason
        decision = {True: "Promoted", False: "Not promoted", None: "Promotion"}[promoted]
        description = f"Version {version.version}, commit `{version.commit[:8]}`. **{decision}:** {reason}."
        if self._has_run(str(entry.run_id)):
            Tracker(self.client, str(entry.run_id)).tag({PROMOTION_TAG: reason, "mlflow.note.content": description})

    def _has_run(self, run_id: str) -> bool:
        """Whether MLflow has a run, which is undeleted if need be."""
        try:
            if self.client.get_run(run_id).info.lifecycle_stage != "active":
                self.client.restore_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return False
            raise
        return True

    def _finished_run(self, version: Version) -> str:
        """The run that made the version; where MLflow lacks that, one made from git and DVC."""
        if self._has_run(version.mlflow_run):
            tracker = Tracker(self.client, version.mlflow_run)
        else:
            experiment = experiment_id(self.workspace, self.client)
            earlier = self.client.search_runs([experiment], f"tags.`{ID_TAG}` = '{version.id}'")
            run = earlier[0] if earlier else self.client.create_run(experiment, tags={ID_TAG: version.id})
            tracker = Tracker(self.client, run.info.run_id)
            params = yaml.safe_load(git.show(self.workspace, version.commit, "params.yaml"))
            tracker.log_summary(params, version.data, version.metrics)
            if storage.is_cached(self.workspace, version.commit, output_of("evaluate")):
                with suppress(OutputLost):
                    tracker.log_evaluation(storage.fetch_output(self.workspace, version.commit, output_of("evaluate")))
        if storage.is_cached(self.workspace, version.commit, output_of("evaluate")):
            with suppress(OutputLost):
                self.client.log_text(tracker.run_id, report_of(self.workspace, version), "report.html")
        commit = dict.fromkeys(("mlflow.source.git.commit", COMMIT_TAG), version.commit)
        tracker.tag({**commit, NUMBER_TAG: version.version})
        tracker.finish(f"version {version.version}")
        return tracker.run_id

    def _create(self, version: Version, run_id: str) -> ModelVersion:
        if not self.client.search_registered_models(f'name = "{self.name}"'):
            self.client.create_registered_model(self.name)
        source = f"{self.client.get_run(run_id).info.artifact_uri}/model"
        tags = {ID_TAG: version.id, COMMIT_TAG: version.commit, NUMBER_TAG: str(version.version)}
        description = CREDENTIALS.sub("", "\n".join(version.changes))[:5000]
        while True:  # MLflow chooses the number, so those that git skips are used up
            entry = self.client.create_model_version(self.name, source, run_id, tags, description=description)
            if int(entry.version) >= version.version:
                self._by_number[int(entry.version)] = entry
                return entry
            self.client.delete_model_version(self.name, entry.version)
