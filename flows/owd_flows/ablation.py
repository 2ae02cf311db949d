"""The ablation flow: the current version again, with one ingredient changed at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect import flow

from owd_core.errors import OwdError
from owd_core.params import Params
from owd_flows.console import note
from owd_flows.executors.flow_run import name_run
from owd_flows.executors.runner import StageRunner
from owd_flows.tracking.runs import open_run
from owd_flows.workspace import Workspace, code, git, graph, parameters, storage, versions
from owd_flows.workspace.versions import Metrics, Version

BASELINE = "baseline"


def ablations(params: Params) -> dict[str, dict[str, Any]]:
    """What each ablation changes, by name. Those that would change nothing are left out."""
    fusion = (
        {"no-mlm-itm": {"align.mlm_itm": False, "mine.attention": "grounding"}}
        if params.align.mlm_itm
        else {"with-mlm-itm": {"align.mlm_itm": True}}
    )
    in_memory = {
        "no-memory": {"memory.enabled": False},
        "sparse-only": {"memory.sparse": True, "memory.dense": False},
        "dense-only": {"memory.sparse": False, "memory.dense": True},
        "no-scene-term": {"memory.scene_weight": 0.0},
        "no-label-constraint": {"memory.label_constraint": False},
    }
    every: dict[str, Any] = {
        "no-pseudo-labels": {"mine.enabled": False},
        **(in_memory if params.memory.enabled else {}),
        **fusion,
    }
    return {name: changes for name, changes in every.items() if params.changed(changes) != params}


@flow(name="owd-ablate")
def ablate(workspace: str, only: list[str] | None = None, cluster: str | None = None) -> dict[str, Metrics]:
    """Run the ablations as MLflow runs beside the version's own. Returns their metrics, baseline first."""
    here = Workspace.find(Path(workspace))
    version = versions.current(here)
    if not version or version.metrics.get("AP") is None:
        raise OwdError("Ablations need a version with `val` boxes. Use `owd add val PATH`, then `owd run`.")
    name_run(here, f"ablations of version {version.version}")
    with _scratch_copy(here, version) as copy:
        variants = ablations(parameters.update(copy, {}))
        if unknown := [name for name in only or () if name not in variants]:
            raise OwdError(f"{unknown[0]} is not an ablation of this version. Choose from {', '.join(variants)}.")
        # The baseline costs nothing, unless owd was upgraded since: then it must be measured again.
        chosen: dict[str, dict[str, Any]] = {BASELINE: {}}
        chosen |= {name: variants[name] for name in only or variants}
        original = (copy.root / "params.yaml").read_text(encoding="utf-8")
        results = {}
        for name, changes in chosen.items():
            note(f"Ablation: {name}", "bold")
            copy.write("params.yaml", original)
            parameters.update(copy, changes)
            with open_run(here, attempt=f"{name}-{versions.inputs_digest(copy)}") as tracker:
                tags = {"owd.ablation": name, "owd.ablation_of": version.version}
                tracker.tag({**tags, "mlflow.source.git.commit": version.commit})
                StageRunner(copy, here.image_cache, cluster, tracker).run(graph.plan(copy))
                tracker.log_outputs(copy)
                tracker.finish(f"version {version.version}: {name}")
            results[name] = versions.read_metrics(copy)
        return results


@contextmanager
def _scratch_copy(workspace: Workspace, version: Version) -> Iterator[Workspace]:
    """A checkout of the version that shares the workspace's DVC cache, and so its finished stages."""
    copy = Workspace(workspace.private("ablation"))
    with workspace.locked("ablation.lock"):
        shutil.rmtree(copy.root, ignore_errors=True)
        try:
            git.run(workspace, "clone", "--quiet", "--no-checkout", ".", str(copy.root))
            git.run(copy, "checkout", "--quiet", "--detach", version.commit)
            with storage.open_dvc(workspace) as repo:
                cache = repo.cache.local_cache_dir
            with storage.open_dvc(copy) as repo, repo.config.edit("local") as config:
                config["cache"]["dir"] = cache
            storage.checkout(copy)
            code.refresh(copy)
            yield copy
        finally:
            shutil.rmtree(copy.root, ignore_errors=True)
