"""The Jobs that make one stage's output."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from owd_core.cache import digest
from owd_core.code import stage_digest
from owd_core.errors import EXIT_REFUSED
from owd_flows.executors.kubernetes.settings import Cluster, Resources
from owd_flows.executors.kubernetes.work import Work

Manifest = dict[str, Any]
IMAGE_USER = 10001  # as in infra/Dockerfile
SECONDS_KEPT = 7 * 24 * 3600  # a finished Job that no driver came back for


@dataclass(frozen=True)
class JobPlan:
    jobs: list[Manifest]  # to run in turn
    output: Path  # where the last one leaves the output


def pod_user() -> tuple[int, int]:
    """The driver's user and group, so that each can change the other's files; but never root."""
    return (os.getuid(), os.getgid()) if os.getuid() else (IMAGE_USER, IMAGE_USER)


def plan(cluster: Cluster, work: Work, resources: Resources) -> JobPlan:
    code, inputs = stage_digest(work.stage), work.inputs_digest()
    output = work.temporary_outputs / digest(code, inputs)
    command = ["python", "-m", "owd_flows.executors.kubernetes.pod", work.stage, work.role]
    command += ["--code", code, "--inputs", inputs, "--gpus", str(resources.gpus)]
    out = str(output.relative_to(work.workspace))
    whole = [*command, "--out", out]
    jobs = [_job(cluster, work, resources, whole, pods=1)]
    if resources.shards > 1:
        shard = [*command, "--shard", "$(JOB_COMPLETION_INDEX)", str(resources.shards)]
        jobs.insert(0, _job(cluster, work, resources, shard, pods=resources.shards))
    return JobPlan(jobs, output)


def _job(cluster: Cluster, work: Work, resources: Resources, command: list[str], pods: int) -> Manifest:
    """A Job, named by all that it holds: the same work meets the same Job, and other work never does."""
    spec = {
        "completionMode": "Indexed",
        "completions": pods,
        "parallelism": pods,
        "backoffLimitPerIndex": cluster.retries,
        "maxFailedIndexes": 0,
        "podFailurePolicy": {
            "rules": [
                {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [EXIT_REFUSED]}},
            ]
        },
        "ttlSecondsAfterFinished": SECONDS_KEPT,
        "template": {"metadata": {"labels": work.labels}, "spec": _pod(cluster, work, resources, command)},
    }
    name = f"owd-{work.name}{'-shards' if pods > 1 else ''}-{digest(spec)[:16]}"
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": work.labels}, "spec": spec}


def _pod(cluster: Cluster, work: Work, resources: Resources, command: list[str]) -> Manifest:
    user, group = pod_user()
    volumes: list[tuple[str, Manifest, bool]] = [
        ("/tmp", {"emptyDir": {}}, False),
        ("/dev/shm", {"emptyDir": {"medium": "Memory"}}, False),  # the default 64 MB is too small for NCCL
        *((str(volume.mount), volume.source, volume.read_only) for volume in cluster.volumes),
    ]
    env = {
        "HOME": "/tmp",
        "USER": "owd",  # torch asks for a user name, and the image may have none for this id
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": str(resources.threads),
        **{name: os.environ[name] for name in ("OWD_CACHE_DIR", "OWD_CACHE_GB") if name in os.environ},
        **cluster.env,
    }
    limits = {"memory": resources.memory, **({"nvidia.com/gpu": str(resources.gpus)} if resources.gpus else {})}
    container = {
        "name": "stage",
        "image": cluster.image,
        "command": command,
        "workingDir": str(work.workspace),
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "envFrom": [{"secretRef": {"name": name}} for name in cluster.secrets],
        "resources": {"requests": {"cpu": resources.cpu, **limits}, "limits": limits},
        "volumeMounts": [
            {"name": f"volume-{index}", "mountPath": mount, "readOnly": read_only}
            for index, (mount, _, read_only) in enumerate(volumes)
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    return {
        "restartPolicy": "Never",
        "serviceAccountName": cluster.service_account,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": name} for name in cluster.image_pull_secrets],
        "nodeSelector": resources.node_selector,
        "tolerations": list(resources.tolerations),
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": user,
            "runAsGroup": group,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": f"volume-{index}", **source} for index, (_, source, _) in enumerate(volumes)],
    }
