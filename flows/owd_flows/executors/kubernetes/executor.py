"""Run a stage on the cluster, leaving its output where the local command would."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from owd_core.cache import Cache
from owd_core.data.tables import read_dataset
from owd_core.errors import EXIT_REFUSED, OwdError
from owd_core.params import Params
from owd_core.progress import Progress
from owd_core.stages.outputs import SHARDED
from owd_flows.executors.kubernetes.api import KubernetesApi, UnreachableError
from owd_flows.executors.kubernetes.manifests import plan, pod_user
from owd_flows.executors.kubernetes.settings import Cluster, Resources
from owd_flows.executors.kubernetes.watch import CrashError, RefusedError, wait_for
from owd_flows.executors.kubernetes.work import Work, owner_labels


def run_stage(cluster: Cluster, workspace: Path, stage: str, role: str = "") -> int:
    """Block until the stage ends, and return its exit code.

    Ctrl-C removes its Jobs. Any other end of this process leaves them for the next call to attach to.
    """
    work = Work(workspace.resolve(), stage, role)
    work.progress.parent.mkdir(parents=True, exist_ok=True)
    try:
        _run(cluster, work)
    except OwdError as error:
        if not isinstance(error, RefusedError):
            Progress(work.progress).error(str(error))
        print(error, file=sys.stderr)
        return 1 if isinstance(error, CrashError | UnreachableError) else EXIT_REFUSED
    return 0


def remove_jobs(cluster: Cluster, workspace: Path) -> None:
    """Remove the workspace's Jobs, and wait until their pods are gone."""
    KubernetesApi(cluster).remove(owner_labels(workspace.resolve()))


def _run(cluster: Cluster, work: Work) -> None:
    cache = Cache(work.workspace).folder.resolve()
    for folder in (work.workspace, cache):
        cluster.check_shares(folder)
    params = Params.load(work.workspace / "params.yaml")
    if work.stage == "train":
        cluster.check_processes(params.train.processes)
    planned = plan(cluster, work, _resources(cluster, work, params))
    api = KubernetesApi(cluster)
    _open_to_pods(work, cache)
    api.remove(work.labels, keep=frozenset(job["metadata"]["name"] for job in planned.jobs))
    try:
        # A temporary output with no Job behind it is finished work, whose Job expired before a driver came back.
        for job in planned.jobs if api.jobs(work.labels) or not planned.output.exists() else []:
            name = job["metadata"]["name"]
            print("Submitted" if api.create(job) else "Attached to", "the Job", name, flush=True)
            wait_for(name, api, cluster, work)
    except UnreachableError:
        raise
    except (OwdError, KeyboardInterrupt) as error:
        try:
            api.remove(work.labels)
        except OwdError as stuck:
            raise OwdError(f"{error}\n{stuck}".strip()) from error
        raise
    api.remove(work.labels)
    if not planned.output.exists():
        raise OwdError(
            f"The Job finished, but its output is not in {planned.output}. "
            "Check that the cluster file's volume is the one that holds this workspace."
        )
    shutil.rmtree(work.output, ignore_errors=True)
    work.output.parent.mkdir(parents=True, exist_ok=True)
    planned.output.rename(work.output)
    shutil.rmtree(work.temporary_outputs)


def _resources(cluster: Cluster, work: Work, params: Params) -> Resources:
    """No more shards than photos; and with no photos, no GPU to queue for."""
    wanted = cluster.resources(work.stage)
    if work.stage not in SHARDED:
        return wanted
    idle = work.stage == "mine" and not params.mine.enabled
    photos = 0 if idle else len(read_dataset(work.dependencies()[0]).samples)
    if not photos:
        return cluster.defaults.model_copy(update={"gpus": 0})
    return wanted.model_copy(update={"shards": min(wanted.shards, photos)})


def _open_to_pods(work: Work, cache: Path) -> None:
    """Pods never run as root, so a driver that does gives them the outputs, and what they write to."""
    progress = work.progress.parent
    for folder in (work.temporary_outputs, cache):
        folder.mkdir(parents=True, exist_ok=True)
    if os.getuid() == 0:
        written = [progress.parent, progress, *progress.iterdir(), work.temporary_outputs, cache, *cache.iterdir()]
        for path in (*written, *work.workspace.glob("out/**/*")):
            with suppress(FileNotFoundError):  # running pods prune the cache
                os.chown(path, *pod_user(), follow_symlinks=False)
