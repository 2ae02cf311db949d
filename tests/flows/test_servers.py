"""The passwords of `owd ui`, and what a run tells Prefect."""

import os
import stat

import httpx
import pytest

from owd_core.errors import OwdError
from owd_flows.tracking.client import connect, mlflow_errors
from owd_flows.workspace import Workspace, credentials
from tests.flows.harness import Owd


def ask(url, login=None, **body):
    return httpx.post(url, json=body, auth=login, trust_env=False, timeout=60)


def test_both_servers_ask_for_the_password_that_only_the_owner_can_read(servers):
    assert stat.S_IMODE((servers.root / ".owd/password").stat().st_mode) == 0o600
    assert ":".join(servers.login) in servers.printed
    experiments = f"{servers.mlflow}/api/2.0/mlflow/experiments/search"
    for url, body in (experiments, {"max_results": 1}), (f"{servers.prefect}/flows/filter", {}):
        answers = [ask(url, login, **body).status_code for login in (None, ("admin", "a wrong one"), servers.login)]
        assert answers == [401, 401, 200]


def test_a_password_is_kept_unless_others_could_read_it(tmp_path):
    first = credentials.password(Workspace(tmp_path))
    assert credentials.password(Workspace(tmp_path)) == first
    (tmp_path / ".owd/password").chmod(0o644)
    assert credentials.password(Workspace(tmp_path)) != first


@pytest.mark.parametrize(("port", "sent"), [(4255, True), (4256, False)])
def test_the_password_goes_only_to_the_workspaces_own_server(tmp_path, monkeypatch, port, sent):
    monkeypatch.setattr(os, "environ", {"PREFECT_API_URL": f"http://localhost:{port}/api"})
    with credentials.announced(Workspace(tmp_path), "Prefect", 4255):
        credentials.sign_in(Workspace(tmp_path))
    assert ("PREFECT_API_AUTH_STRING" in os.environ) == sent


def test_a_workspace_signs_in_to_its_own_mlflow_and_another_is_told_how(servers, empty, monkeypatch):
    def experiments(workspace):
        monkeypatch.setattr(os, "environ", {"MLFLOW_TRACKING_URI": servers.mlflow})
        credentials.sign_in(workspace)
        with mlflow_errors():
            return connect(workspace).search_experiments()

    assert experiments(Workspace(servers.root))
    with pytest.raises(OwdError, match="MLFLOW_TRACKING_PASSWORD"):
        experiments(empty)


@pytest.mark.faults
def test_a_prefect_server_that_wants_a_password_is_explained(servers, empty):
    assert "PREFECT_API_AUTH_STRING" in Owd(empty.root, PREFECT_API_URL=servers.prefect)("ablate", code=1)


def test_the_flow_run_is_named_and_summarised_and_each_task_says_what_it_did(trained, servers):
    def found(what, **filters):
        return ask(f"{servers.prefect}/{what}/filter", servers.login, **filters).raise_for_status().json()

    (version,) = trained.history()
    (summary,) = (
        each
        for each in found("artifacts")
        if f"/runs/{version['mlflow_run']})" in each["data"] and "there was no champion" in each["data"]
    )
    assert f"| {100 * version['metrics']['AP']:.1f} |" in summary["data"]
    (run,) = found("flow_runs", flow_runs={"id": {"any_": [summary["flow_run_id"]]}})
    assert run["name"] == "sample: version 1"
    of_run = {"flow_run_id": {"any_": [run["id"]]}}
    said = {
        task["name"]: " ".join(line["message"] for line in found("logs", logs={"task_run_id": {"any_": [task["id"]]}}))
        for task in found("task_runs", task_runs=of_run)
    }
    assert "; align 30 of 30. out/align holds" in said["align"]
    assert "committed version 1" in said.pop("record") and "champion is version 1" in said.pop("publish")
    assert all("Ran in" in text for text in said.values())
