"""`code.yaml`: a digest of each stage's source, so that DVC reruns the stages that an upgrade changed."""

import hashlib

import yaml

from owd_core.code import stage_digest
from owd_core.params import shipped
from owd_flows.workspace import Workspace


def refresh(workspace: Workspace) -> None:
    """Bring `code.yaml` and `dvc.yaml` up to date. An edited graph stays until a release changes it."""
    graph = shipped("dvc.yaml").read_text(encoding="utf-8")
    digests = {"graph": hashlib.sha256(graph.encode()).hexdigest()[:16]}
    digests |= {stage: stage_digest(stage) for stage in yaml.safe_load(graph)["stages"]}
    recorded = workspace.read("code.yaml") if (workspace.root / "code.yaml").exists() else {}
    if recorded.get("graph") != digests["graph"]:
        workspace.write("dvc.yaml", graph)
    lines = [f'{name}: "{digest}"\n' for name, digest in digests.items()]
    workspace.write("code.yaml", "".join(["# Digests of the installed code, written by `owd run`.\n", *lines]))
