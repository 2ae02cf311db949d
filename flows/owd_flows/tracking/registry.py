"""Versions as MLflow holds them: one registered model, whose versions carry their git commit."""

import shutil
import tempfile
import warnings
from importlib import metadata
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from packaging.requirements import Requirement

import owd_core
from owd_core.errors import OwdError
from owd_flows.tracking.runs import connect
from owd_flows.workspace import MANIFEST, Workspace, versions
from owd_flows.workspace.versions import Version

CHAMPION = "champion"
COMMIT_TAG = "owd.commit"
PROMOTION_TAG = "owd.promotion"
NOT_FOR_SERVING = {"dvc", "kubernetes", "prefect", "typer"}


class Registry:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.name = workspace.name
        self.client = connect(workspace)

    def entries(self) -> dict[str, ModelVersion]:
        """The model versions, by commit."""
        found = self.client.search_model_versions(f'name = "{self.name}"')
        return {entry.tags[COMMIT_TAG]: entry for entry in found if COMMIT_TAG in entry.tags}

    def aliases(self) -> dict[str, str]:
        """The commit that each alias stands for."""
        commits = {str(entry.version): commit for commit, entry in self.entries().items()}
        aliases = self.client.get_registered_model(self.name).aliases if commits else {}
        return {alias: commits[str(number)] for alias, number in aliases.items() if str(number) in commits}

    def aliased(self, alias: str = CHAMPION) -> Version | None:
        """The version that has an alias."""
        if not (commit := self.aliases().get(alias)):
            return None
        for version in versions.history(self.workspace):
            if version.commit == commit:
                return version
        raise OwdError(
            f"In MLflow, {self.name}@{alias} is commit {commit[:8]}, which is no version of this workspace. "
            f"Fetch it with `git pull`; or, if another workspace has that name, change `name` in {MANIFEST}."
        )

    def has_run(self, run_id: str) -> bool:
        try:
            return bool(self.client.get_run(run_id).info.lifecycle_stage == "active")
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return False
            raise

    def log_model(self, run_id: str, detector: Path) -> None:
        """Store a model folder in a run as a pyfunc, with the library's code as it is now."""
        from mlflow.models import ModelSignature
        from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

        options = [
            ParamSpec("classes", "string", [], shape=(-1,)),
            ParamSpec("open_ended", "boolean", False),
            ParamSpec("threshold", "double", -1.0),
        ]
        with (
            tempfile.TemporaryDirectory(dir=self.workspace.private("")) as scratch,
            # MLflow asks for an input example, on which it would load the model and its backbones.
            # It also warns, as it is imported, about its own classes' type hints.
            warnings.catch_warnings(action="ignore", category=UserWarning),
        ):
            from mlflow.pyfunc import save_model

            code, model = Path(scratch) / "owd_core", Path(scratch) / "model"
            shutil.copytree(Path(owd_core.__file__).parent, code, ignore=shutil.ignore_patterns("__pycache__"))
            save_model(
                str(model),
                python_model=str(Path(__file__).with_name("serving.py")),
                artifacts={"detector": str(detector)},
                code_paths=[str(code)],
                signature=ModelSignature(Schema([ColSpec("binary", "image")]), params=ParamSchema(options)),
                pip_requirements=_serving_requirements(),
            )
            self.client.log_artifacts(run_id, str(model), "model")

    def register(self, version: Version, run_id: str) -> None:
        """Make the run's model a model version, unless this commit already has one."""
        if version.commit in self.entries():
            return
        if not self.client.search_registered_models(f'name = "{self.name}"'):
            self.client.create_registered_model(self.name)
        self.client.create_model_version(
            self.name,
            f"{self.client.get_run(run_id).info.artifact_uri}/model",
            run_id,
            tags={COMMIT_TAG: version.commit, "owd.version": str(version.version)},
            description="\n".join(version.changes)[:5000],
        )

    def decide(self, version: Version, promoted: bool, reason: str) -> None:
        """Record why a version is the champion or is not, and move the alias if it is."""
        if not (entry := self.entries().get(version.commit)):
            raise OwdError(
                f"Version {version.version} is not in this MLflow registry. Set MLFLOW_TRACKING_URI to "
                f"the one that recorded it, or register it here with `owd rollback {version.version}`."
            )
        if promoted:
            self.client.set_registered_model_alias(self.name, CHAMPION, entry.version)
        self.client.set_model_version_tag(self.name, entry.version, PROMOTION_TAG, reason)


def _serving_requirements() -> list[str]:
    """The library's dependencies at their installed versions. owd itself travels in the model."""
    declared = map(Requirement, metadata.requires("owd") or ())
    names = sorted({each.name for each in declared if not each.marker} - NOT_FOR_SERVING)
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]
