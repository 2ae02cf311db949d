"""Whatever a late stage needs, checked before the first one starts."""

from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

from owd_core.data.sources import snapshots
from owd_core.data.tables import read_categories, read_dataset
from owd_core.errors import OwdError
from owd_core.params import Params
from owd_core.pretrained import weights
from owd_flows.workspace import ROLES, Workspace, sources, storage
from owd_flows.workspace.objects import ObjectStore


def check_photos(workspace: Workspace) -> None:
    if not any(each.source.role in ("train", "captions", "images") for each in sources.followed(workspace)):
        raise OwdError(
            "There are no photos to learn from. Add boxes with `owd add train PATH`, captioned photos with "
            "`owd add captions PATH`, or bare photos and names with `owd add images PATH` and "
            "`owd add vocabulary PATH`."
        )


def check_stages(workspace: Workspace, params: Params, due: Collection[str], cluster: str | None) -> None:
    if due and params.evaluate.novel:
        _check_novel(workspace, params.evaluate.novel)
    if "train" in due:
        _check_processes(params.train.processes, cluster)
    if "index" in due and params.memory.uri and not cluster:  # pods may reach a server that the driver cannot
        from owd_core.memory.store import connect

        with connect(params.memory.uri):
            pass
    if "evaluate" in due:  # the run will make a version
        if params.evaluate.official and not find_spec("lvis") and _uses_lvis(workspace, params.evaluate.protocol):
            raise OwdError("evaluate.official needs the package lvis here. Run `pip install --no-deps lvis==0.5.3`.")
        with storage.open_dvc(workspace) as repo:
            ObjectStore(repo).check_remote()
    if "package" in due:
        for reference in params.models().values():
            weights.resolve(reference)


def _check_novel(workspace: Workspace, novel: Collection[str]) -> None:
    from owd_core.evaluation.groups import check_novel

    folders = (folder for role in ROLES for folder in snapshots(workspace.root, role))
    check_novel(novel, {category.name for folder in folders for category in read_categories(folder)})


def _check_processes(processes: int, cluster: str | None) -> None:
    if cluster:
        from owd_flows.executors.kubernetes import load_cluster

        load_cluster(Path(cluster)).check_processes(processes)
    elif processes > 1:
        import torch

        if 0 < (gpus := torch.cuda.device_count()) < processes:
            raise OwdError(
                f"train.processes is {processes}, and each needs a GPU. Set it to {gpus}, as there are here."
            )


def _uses_lvis(workspace: Workspace, protocol: str) -> bool:
    from owd_core.evaluation.columns import GroundTruth

    if protocol != "auto":
        return protocol != "coco"
    folders = snapshots(workspace.root, "val")  # one source leaves another's classes unlabelled
    return len(folders) > 1 or any(GroundTruth.of(read_dataset(folder)).federated for folder in folders)
