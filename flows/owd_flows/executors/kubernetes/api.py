"""Every call that the driver makes to Kubernetes. `infra/rbac.yaml` grants these and no more."""

import json
import time
from collections.abc import Callable, Iterator
from typing import Any

from urllib3 import Retry
from urllib3.exceptions import HTTPError

from owd_core.errors import OwdError
from owd_flows.executors.kubernetes.manifests import Manifest
from owd_flows.executors.kubernetes.settings import Cluster

SECONDS_PER_REQUEST = 30
SECONDS_TO_REMOVE = 120
# Rides out about a minute's outage. Creating is safe to repeat too, since a Job's name is its identity.
RETRY = Retry(total=6, backoff_factor=1, status_forcelist=(429, 500, 502, 503, 504), allowed_methods=None)


class UnreachableError(OwdError):
    """The cluster did not answer. Its Jobs may be running still, so a later attempt can attach to them."""


class KubernetesApi:
    def __init__(self, cluster: Cluster) -> None:
        from kubernetes import client, config  # slow to import, and pods have no use for it

        self.name = cluster.namespace
        settings = client.Configuration(retries=RETRY)
        try:
            if cluster.context:
                file = cluster.kubeconfig and str(cluster.kubeconfig)
                config.load_kube_config(file, cluster.context, settings, persist_config=False)  # type: ignore[no-untyped-call]
            else:
                config.load_incluster_config(settings)  # type: ignore[no-untyped-call]
        except config.ConfigException as error:
            raise OwdError(
                f"The context {cluster.context} cannot be loaded ({error}). "
                "Check `context` and `kubeconfig` in the cluster file."
                if cluster.context
                else "The cluster file names no `context`, and owd is not running in a cluster. Name one."
            ) from error
        connection = client.ApiClient(settings)
        self._batch, self._core = client.BatchV1Api(connection), client.CoreV1Api(connection)
        self._refusal = client.ApiException

    def create(self, job: Manifest) -> bool:
        """Create a Job. False if one of that name is there already."""
        return self._call(self._batch.create_namespaced_job, unless=409, body=job) is not None

    def jobs(self, labels: dict[str, str]) -> list[Manifest]:
        return self._list(self._batch.list_namespaced_job, label_selector=_selector(labels))

    def pods(self, labels: dict[str, str]) -> list[Manifest]:
        return self._list(self._core.list_namespaced_pod, label_selector=_selector(labels))

    def warnings(self, subject: Manifest) -> list[str]:
        selector = f"type=Warning,involvedObject.uid={subject['metadata']['uid']}"
        return [event["message"] for event in self._list(self._core.list_namespaced_event, field_selector=selector)]

    def log(self, pod: str) -> Iterator[bytes]:
        """A pod's log lines, which each begin with their time, until the pod ends or the connection does."""
        try:
            response: Any = self._core.read_namespaced_pod_log(
                pod, self.name, follow=True, timestamps=True, _preload_content=False
            )
            yield from response
        except (self._refusal, HTTPError):
            return

    def remove(self, labels: dict[str, str], keep: frozenset[str] = frozenset()) -> None:
        """Delete Jobs, and wait until their pods have let go of their GPUs and files."""
        deadline = time.monotonic() + SECONDS_TO_REMOVE
        while doomed := [
            job["metadata"]
            for job in self.jobs(labels)
            if job["metadata"]["name"] not in keep or "deletionTimestamp" in job["metadata"]
        ]:
            if time.monotonic() > deadline:
                raise OwdError(
                    f"The Job {doomed[0]['name']} was deleted, but its pods have not stopped. "
                    f"See `kubectl --namespace {self.name} get pods --output wide`. If their node is down for good, "
                    "`kubectl delete node NAME` frees them."
                )
            for name in (job["name"] for job in doomed if "deletionTimestamp" not in job):
                self._call(self._batch.delete_namespaced_job, 404, name=name, propagation_policy="Foreground")
            time.sleep(0.2)

    def _list(self, method: Callable[..., Any], **selector: str) -> list[Manifest]:
        return list(self._call(method, None, **selector)["items"])

    def _call(self, method: Callable[..., Any], unless: int | None, **arguments: object) -> Any:
        """The answer as plain JSON, or None if its status is `unless`."""
        try:
            return method(
                namespace=self.name, _preload_content=False, _request_timeout=SECONDS_PER_REQUEST, **arguments
            ).json()
        except HTTPError as error:
            raise UnreachableError(f"The cluster does not answer: {error}") from error
        except self._refusal as error:
            if error.status == unless:
                return None
            cause = json.loads(error.body)["message"] if error.body else error.reason
            raise OwdError(
                f"The cluster refused a request: {cause}. Check the cluster file, and that the driver has "
                f"the role owd-driver in the namespace {self.name}."
            ) from error


def _selector(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())
