import json
from pathlib import Path

import pytest

from owd_flows.executors.kubernetes import load_cluster
from owd_flows.executors.kubernetes.manifests import plan
from owd_flows.executors.kubernetes.work import Work

pytestmark = pytest.mark.cluster
INFRA = Path(__file__).parents[2] / "infra"


def dry_run(kubectl, items):
    """The namespace warns of any pod short of the restricted standard, and a warning fails."""
    listing = {"apiVersion": "v1", "kind": "List", "items": items}
    flags = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
    return kubectl("apply", *flags, "--filename=-", given=listing).splitlines()


def test_the_manifests_pass_a_server_side_dry_run(kubectl, manifests):
    assert {"Deployment", "NetworkPolicy", "PersistentVolumeClaim"} < {each["kind"] for each in manifests}
    assert len(dry_run(kubectl, manifests)) == len(manifests)


def test_the_shipped_cluster_file_makes_valid_restricted_jobs(kubectl, sample):
    cluster = load_cluster(INFRA / "cluster.yaml")
    jobs = plan(cluster, Work(sample, "ingest", "val"), cluster.resources("embed")).jobs
    assert len(dry_run(kubectl, jobs)) == 2


def test_the_work_pool_makes_a_valid_restricted_job(kubectl):
    job = json.loads((INFRA / "flow-job.json").read_bytes())["job_configuration"]["job_manifest"]
    job["metadata"] = {"name": "flow"}
    job["spec"]["template"]["spec"]["containers"][0] |= {"image": "owd", "args": [], "env": []}
    for key in ("parallelism", "completions"):  # Prefect demands them here, where Kubernetes ignores them
        del job["spec"]["template"]["spec"][key]
    assert len(dry_run(kubectl, [job])) == 1


def test_dvcs_sqlite_state_is_on_no_shared_volume(manifests):
    (settings,) = (each["data"] for each in manifests if each["kind"] == "ConfigMap" and "HF_HOME" in each["data"])
    pod = json.loads((INFRA / "flow-job.json").read_bytes())["job_configuration"]["job_manifest"]["spec"]["template"][
        "spec"
    ]
    mounts = pod["containers"][0]["volumeMounts"]
    (mount,) = (
        each["name"] for each in mounts if Path(settings["DVC_SITE_CACHE_DIR"]).is_relative_to(each["mountPath"])
    )
    assert {"name": mount, "emptyDir": {}} in pod["volumes"]


def test_nothing_is_exposed_outside_the_cluster(manifests):
    assert not [each for each in manifests if each["kind"] in ("Ingress", "Secret")]
    assert {each["spec"].get("type", "ClusterIP") for each in manifests if each["kind"] == "Service"} == {"ClusterIP"}


def test_the_servers_and_their_clients_need_the_secret_with_the_passwords(manifests):
    for pod in (each["spec"]["template"]["spec"] for each in manifests if each["kind"] == "Deployment"):
        (container,) = pod["containers"]
        secrets = [source.get("secretRef", {}) for source in container.get("envFrom", ())]
        secrets += [variable.get("valueFrom", {}).get("secretKeyRef", {}) for variable in container.get("env", ())]
        assert "owd-servers" in [each.get("name") for each in secrets if not each.get("optional")], container["name"]


@pytest.mark.parametrize(
    ("account", "request_"),
    [
        ("owd-stage", "list pods"),
        ("owd-driver", "get secrets"),
        ("owd-driver", "create pods --subresource=exec"),
        ("owd-driver", "list jobs --all-namespaces"),
        ("prefect-worker", "get secrets"),
    ],
)
def test_accounts_lack_the_rights_that_they_do_not_need(kubectl, account, request_):
    user = f"--as=system:serviceaccount:{kubectl.namespace}:{account}"
    assert kubectl.run("auth", "can-i", *request_.split(), user).stdout.strip() == "no"
