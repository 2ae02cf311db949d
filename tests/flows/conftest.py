"""One sample workspace, trained once with the real models, and one pair of servers for every test."""

import multiprocessing.forkserver
from types import SimpleNamespace

import pytest

from owd_flows.workspace.creation import create
from tests.flows.forked import PROCESSES, ForkedOwd
from tests.flows.harness import Owd, answers, copy_workspace, free_port

QUICK = ["patches.cells=100", "proposals.pretrained=null", "evaluate.resamples=10"]
QUICK += ["embedder.model=sentence-transformers/all-MiniLM-L6-v2", "caption.model=microsoft/resnet-50"]  # small to copy
QUICK += [f"{stage}.steps=30" for stage in ("align", "propose", "train")]


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Real Prefect and MLflow servers, as `owd ui` starts them."""
    owd = Owd(create(tmp_path_factory.mktemp("servers")).root)
    mlflow, prefect = free_port(), free_port()
    with owd.serving("--mlflow-port", mlflow, "--prefect-port", prefect) as printed:
        yield SimpleNamespace(
            mlflow=f"http://127.0.0.1:{mlflow}",
            prefect=f"http://127.0.0.1:{prefect}/api",
            root=owd.root,
            printed=printed,
            login=("admin", (owd.root / ".owd/password").read_text("utf-8").strip()),
        )
    assert not answers(mlflow) and not answers(prefect)


@pytest.fixture(scope="session")
def forking(servers, tmp_path_factory):
    """Start the server that `ForkedOwd` forks from. Gives Prefect's settings, which it reads as it is imported."""
    prefect = {"PREFECT_API_URL": servers.prefect, "PREFECT_HOME": str(tmp_path_factory.mktemp("prefect"))}
    prefect["PREFECT_API_AUTH_STRING"] = ":".join(servers.login)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in prefect.items():
            patch.setenv(name, value)
        patch.setenv("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # as owd does before that import
        PROCESSES.set_forkserver_preload(["tests.flows.preload"])
        multiprocessing.forkserver.ensure_running()
    return prefect


@pytest.fixture(scope="session")
def trained(forking, tmp_path_factory):
    """The sample at version 1. Tests that change a workspace take `owd`, a copy of it."""
    folder = tmp_path_factory.mktemp("trained")
    owd = ForkedOwd(folder / "sample", **forking, OWD_CACHE_DIR=str(folder / "cache"))
    ForkedOwd(folder)("init", "sample", "--sample")
    owd.printed = owd("run", *(word for assignment in QUICK for word in ("--set", assignment)))
    return owd


@pytest.fixture
def owd(trained, tmp_path):
    return ForkedOwd(copy_workspace(trained.root, tmp_path / "copy"), **trained.environment)


@pytest.fixture
def empty(tmp_path):
    """A workspace with no data."""
    return create(tmp_path / "empty")
