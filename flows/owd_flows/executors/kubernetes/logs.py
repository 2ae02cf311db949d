"""Pods' logs, copied to the driver's output as they are written."""

import sys
from threading import Thread

from owd_flows.executors.kubernetes.api import KubernetesApi
from owd_flows.executors.kubernetes.manifests import Manifest

SECONDS_TO_DRAIN = 10


class Logs:
    def __init__(self, api: KubernetesApi) -> None:
        self._api = api
        self._readers: dict[str, Thread] = {}
        self._latest: dict[str, bytes] = {}

    def follow(self, pods: list[Manifest]) -> None:
        """Start on pods that are new, and on running ones whose connection has dropped."""
        for pod in pods:
            name, phase = pod["metadata"]["name"], pod["status"]["phase"]
            reader = self._readers.get(name)
            if (phase == "Running" and not reader.is_alive()) if reader else phase != "Pending":
                self._readers[name] = Thread(target=self._copy, args=(name,), daemon=True)
                self._readers[name].start()

    def drain(self) -> None:
        for reader in self._readers.values():
            reader.join(SECONDS_TO_DRAIN)

    def _copy(self, pod: str) -> None:
        seen = self._latest.get(pod, b"")
        for line in self._api.log(pod):
            stamp, _, text = line.partition(b" ")  # of fixed width, so that stamps sort as bytes
            if stamp > seen:
                self._latest[pod] = stamp
                sys.stdout.buffer.write(b"[%b] %b\n" % (pod.encode(), text.rstrip()))
                sys.stdout.buffer.flush()
