"""Wait for a Job, and say why if it fails or never starts."""

import re
import signal
import time

from owd_core.errors import EXIT_REFUSED, OwdError
from owd_flows.executors.kubernetes.api import KubernetesApi
from owd_flows.executors.kubernetes.logs import Logs
from owd_flows.executors.kubernetes.manifests import Manifest
from owd_flows.executors.kubernetes.settings import Cluster
from owd_flows.executors.kubernetes.work import Work, owner_labels

JOB_LABEL = "batch.kubernetes.io/job-name"
PULL_FAULTS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
HOPELESS_PULL = re.compile(r"InvalidImageName|NeverPull|not found|manifest unknown|access denied")


class CrashError(OwdError):
    """The stage failed in a way that another attempt might not."""


class RefusedError(OwdError):
    """The stage refused its input, and has itself reported why."""


def wait_for(name: str, api: KubernetesApi, cluster: Cluster, work: Work) -> None:
    logs = Logs(api)
    began = last_active = time.monotonic()
    while True:
        job = next((job for job in api.jobs(work.labels) if job["metadata"]["name"] == name), None)
        if job is None or "deletionTimestamp" in job["metadata"]:
            raise OwdError(f"The Job {name} was deleted while it ran. Run again to resume.")
        neighbours = api.pods(owner_labels(work.workspace))
        pods = [pod for pod in neighbours if pod["metadata"]["labels"][JOB_LABEL] == name]
        logs.follow(pods)
        if _condition(job, "Complete"):
            logs.drain()
            return
        _check_memory(pods, work)
        if failure := _condition(job, "Failed"):
            logs.drain()
            raise _failure(name, pods, failure)

        now = time.monotonic()
        # Queueing for a GPU behind another pod of this workspace is progress, however long that pod takes.
        if any(map(_is_working, neighbours)):
            last_active = now
        overdue = now - last_active > cluster.start_timeout
        _check_image(pods, cluster.image, overdue)
        if overdue and (lost := [pod for pod in pods if pod["status"]["phase"] in ("Running", "Unknown")]):
            raise OwdError(
                f"The pod {lost[0]['metadata']['name']} has given no sign of life for {cluster.start_timeout} s: "
                f"its node {lost[0]['spec'].get('nodeName')} may be down. Run again to resume on another."
            )
        if overdue:
            raise OwdError(
                f"No pod of {name} started in {cluster.start_timeout} s: {_obstacle(api, job, pods)}\n"
                f"Check what the cluster file asks for {work.stage}, or raise its `start_timeout`."
            )
        time.sleep(min(0.3 + (now - began) / 60, 5))


def _condition(subject: Manifest, kind: str, status: str = "True") -> Manifest | None:
    conditions = subject["status"].get("conditions", [])
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), None)


def _is_working(pod: Manifest) -> bool:
    """A pod on a dead node stays Running, but is no longer Ready."""
    return pod["status"]["phase"] == "Running" and _condition(pod, "Ready") is not None


def _state(pod: Manifest, kind: str) -> Manifest:
    """The details of the stage's container if it is `waiting` or `terminated`, as asked; else empty."""
    containers = pod["status"].get("containerStatuses", [])
    return next((dict(each["state"].get(kind, {})) for each in containers if each["name"] == "stage"), {})


def _crashed(pod: Manifest) -> bool:
    """Whether a pod failed of itself, rather than by being evicted or deleted."""
    stopped = _condition(pod, "DisruptionTarget") or "deletionTimestamp" in pod["metadata"]
    return pod["status"]["phase"] == "Failed" and not stopped


def _check_memory(pods: list[Manifest], work: Work) -> None:
    for pod in filter(_crashed, pods):
        end = _state(pod, "terminated")
        # Runtimes do not always give the reason, and nothing else sends a pod SIGKILL unannounced.
        if end.get("reason") == "OOMKilled" or end.get("exitCode") == 128 + signal.SIGKILL:
            limit = pod["spec"]["containers"][0]["resources"]["limits"]["memory"]
            raise OwdError(
                f"The pod {pod['metadata']['name']} ran out of memory at its limit of {limit}. "
                f"Raise stages.{work.stage}.memory in the cluster file."
            )


def _check_image(pods: list[Manifest], image: str, overdue: bool) -> None:
    """Refuse an image that cannot be pulled. A registry that only stumbled has until the pod is overdue."""
    for waiting in (_state(pod, "waiting") for pod in pods):
        cause = f"{waiting.get('reason')}: {waiting.get('message')}"
        if waiting.get("reason") in PULL_FAULTS and (overdue or HOPELESS_PULL.search(cause)):
            raise OwdError(
                f"The image {image} cannot be pulled. {cause}\n"
                "Check `image` and `image_pull_secrets` in the cluster file."
            )


def _failure(name: str, pods: list[Manifest], condition: Manifest) -> OwdError:
    ends = [end for pod in pods if _crashed(pod) and (end := _state(pod, "terminated"))]
    if not ends:
        return CrashError(f"The Job {name} failed: {condition['message']}")
    if any(end["exitCode"] == EXIT_REFUSED for end in ends):
        return RefusedError(f"The Job {name} is not retried, as that could not help.")
    end = max(ends, key=lambda end: end["finishedAt"])
    words = "\n".join(end.get("message", "").splitlines()[-8:])  # the end of the pod's log
    return CrashError(f"The Job {name} failed {len(ends)} times, last with exit code {end['exitCode']}:\n{words}")


def _obstacle(api: KubernetesApi, job: Manifest, pods: list[Manifest]) -> str:
    """The scheduler's word, or else the last warning: a volume, a secret, a quota or a policy."""
    pod = next((pod for pod in pods if pod["status"]["phase"] == "Pending"), None)
    if pod and (unscheduled := _condition(pod, "PodScheduled", "False")):
        return f"it is unschedulable. {unscheduled.get('message', '')}"
    return (api.warnings(pod or job) or ["Kubernetes gives no reason."])[-1]
