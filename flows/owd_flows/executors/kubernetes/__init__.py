"""Stages as Kubernetes Jobs, on a volume that they share with the driver."""

from owd_flows.executors.kubernetes.executor import remove_jobs, run_stage
from owd_flows.executors.kubernetes.settings import Cluster, load_cluster

__all__ = ["Cluster", "load_cluster", "remove_jobs", "run_stage"]
