"""A run's own Prefect server, and what a stage's task says."""

import subprocess
import sys

import pytest

from owd_flows.executors import narration
from owd_flows.executors.local import Outcome
from owd_flows.workspace import Workspace
from tests.flows.harness import Owd


@pytest.mark.faults
def test_a_runs_own_server_asks_for_a_password(empty):
    program = """
import os, httpx, pathlib
from owd_flows.executors.prefect_server import check_prefect, prefect_server
from owd_flows.workspace import Workspace
with prefect_server(Workspace(pathlib.Path.cwd())):
    check_prefect()
    print(httpx.post(os.environ["PREFECT_API_URL"] + "/flows/filter", trust_env=False).status_code)
"""
    environment = Owd(empty.root).environment
    assert subprocess.check_output([sys.executable, "-c", program], cwd=empty.root, env=environment).strip() == b"401"


def test_a_piped_run_shows_the_progress_of_all_its_shards(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(narration, "SECONDS_BETWEEN_LINES", 0)
    logged = []
    narrator = narration.Narrator(Workspace(tmp_path), "embed@val", logged.append)
    narrator.hear([{"event": "progress", "task": "embed", "file": shard, "done": 3, "total": 900} for shard in "ab"])
    narrator.end(Outcome("embed@val", "up to date"))
    assert "embed@val: Working for 0 s; embed 6 of 1,800." in capsys.readouterr().err
    assert logged[-1].startswith("Up to date")
