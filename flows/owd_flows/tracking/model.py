"""A version's MLflow model: a pyfunc that holds the detector, its backbones and the library's code."""

import hashlib
import os
import shutil
import tempfile
import warnings
from functools import partial
from importlib import metadata
from pathlib import Path, PurePosixPath
from urllib.parse import urlparse
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from packaging.requirements import Requirement

import owd_core
from owd_core.stages.outputs import output_of
from owd_flows.workspace import Workspace, storage
from owd_flows.workspace.objects import ObjectStore
from owd_flows.workspace.versions import Version

PACKAGE = output_of("package")
IN_RUN = "model/artifacts/package"
CONFIG = "model.json"  # the one file of the package that an export rewrites; the run keeps the original
MARKER = "MLmodel"  # stored last, so a model that has it is whole
NOT_FOR_SERVING = {
    *("dvc", "kubernetes", "prefect", "psutil", "ruamel-yaml", "typer"),
    *("milvus-lite", "pymilvus", "hotcoco", "pycocotools", "scikit-image", "supervision"),
}


def has_model(client: MlflowClient, run_id: str) -> bool:
    return any(each.path == f"model/{MARKER}" for each in client.list_artifacts(run_id, "model"))


def log_model(workspace: Workspace, client: MlflowClient, run_id: str, version: Version) -> None:
    """Store a version's detector in a run, with the library's code as it is now."""
    from owd_core.export.model_folder import export_model

    for leftover in workspace.private("").glob("model-*"):  # of a kill, as callers hold the registry's lock
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=workspace.private(""), prefix="model-") as scratch:
        package = storage.copy_output(workspace, version.commit, PACKAGE, Path(scratch, "original"))
        run = Path(scratch, "run")
        _save_pyfunc(run / "model", Path(scratch))
        export_model(package, run / IN_RUN, copy=partial(_share, workspace))
        shutil.copyfile(package / CONFIG, run / CONFIG)
        marker = (run / "model" / MARKER).rename(Path(scratch, MARKER))
        store = urlparse(client.get_run(run_id).info.artifact_uri)
        if workspace.embedded_database and store.scheme == "file":
            shutil.copytree(run, url2pathname(store.path), dirs_exist_ok=True, copy_function=os.replace)
        else:
            client.log_artifacts(run_id, str(run))
        client.log_artifact(run_id, str(marker), "model")


def recover_package(workspace: Workspace, client: MlflowClient, run_id: str, version: Version) -> None:
    """Put a version's detector back into DVC's cache from its MLflow model, if that has it undamaged."""
    parts = [each.path for each in client.list_artifacts(run_id, IN_RUN) if each.path != f"{IN_RUN}/backbones"]
    parts += [each.path for each in client.list_artifacts(run_id) if each.path == CONFIG]
    with tempfile.TemporaryDirectory(dir=workspace.private("")) as scratch, storage.open_dvc(workspace) as repo:
        (package := Path(scratch, "recovered")).mkdir()
        for part in parts:
            Path(client.download_artifacts(run_id, part, scratch)).replace(package / PurePosixPath(part).name)
        ObjectStore(repo).adopt(package, storage.hashes_at(workspace, version.commit)[PACKAGE])


def _save_pyfunc(folder: Path, scratch: Path) -> None:
    """Write the pyfunc around an empty package, since MLflow would copy the backbones twice."""
    options = [
        ParamSpec("classes", "string", [], shape=(-1,)),
        ParamSpec("open_ended", "boolean", False),
        ParamSpec("threshold", "double", -1.0),
    ]
    code, package = scratch / "owd_core", scratch / PurePosixPath(IN_RUN).name
    shutil.copytree(Path(owd_core.__file__).parent, code, ignore=shutil.ignore_patterns("__pycache__"))
    package.mkdir()
    (package / CONFIG).touch()
    # MLflow asks for an input example, on which it would load the model and its backbones.
    # It also asks for type hints, past any filter.
    with warnings.catch_warnings(record=True):
        from mlflow.pyfunc import save_model

        save_model(
            str(folder),
            python_model=str(Path(__file__).with_name("serving.py")),
            artifacts={"detector": str(package)},
            code_paths=[str(code)],
            signature=ModelSignature(Schema([ColSpec("binary", "image")]), params=ParamSchema(options)),
            pip_requirements=_serving_requirements(),
        )


def _share(workspace: Workspace, file: Path, target: Path) -> None:
    """Hard-link a backbone's file to the workspace's one copy of it, so that a version adds nothing to the disk."""
    blob, status = file.resolve(), file.stat()
    name = hashlib.sha256(os.fsencode(f"{blob} {status.st_size} {status.st_mtime_ns}")).hexdigest()[:32]
    shared = workspace.private("backbones") / name
    if not shared.exists():
        shared.parent.mkdir(exist_ok=True)
        # The hub's cache never changes a file, where a user's own folder may.
        (_link if blob.parent.name == "blobs" else shutil.copyfile)(blob, target)
        target.replace(shared)
    _link(shared, target)


def _link(file: Path, target: Path) -> None:
    try:
        target.hardlink_to(file)
    except OSError:  # another file system, or one with no hard links
        shutil.copyfile(file, target)


def _serving_requirements() -> list[str]:
    """The dependencies that detection has, at their installed versions. owd itself travels in the model."""
    declared = map(Requirement, metadata.requires("owd") or ())
    names = sorted({each.name for each in declared if not each.marker} - NOT_FOR_SERVING)
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]
