"""How a flow run appears in Prefect: its name, and a summary of what it made."""

from collections.abc import Sequence

from prefect import get_client
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from owd_flows.console import headline, percent
from owd_flows.executors.local import Outcome
from owd_flows.workspace import Workspace
from owd_flows.workspace.versions import Version


def name_run(workspace: Workspace, what: str) -> None:
    """Rename the running flow, as its version is known only at its end."""
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(flow_run.id, f"{workspace.name}: {what}")


def summarise(version: Version, decision: str, outcomes: Sequence[Outcome], address: str) -> None:
    """`address` is that of the version's MLflow run."""
    keys = headline([version.metrics])
    scores = _table(keys, [[percent(version.metrics[key]) for key in keys]]) if keys else "There are no `val` boxes."
    stages = [[each.stage, each.how, f"{each.seconds:.1f}"] for each in outcomes if each.how != "up to date"]
    parts = [
        f"# Version {version.version}",
        scores,
        decision,
        f"Commit `{version.commit}`. In MLflow: [the run]({address}), [its curves]({address}/model-metrics) "
        f"and [its report]({address}/artifacts/report.html).",
        _table(["stage", "outcome", "seconds"], stages) if stages else "Every stage was up to date.",
    ]
    create_markdown_artifact("\n\n".join(parts), key="summary", description=f"Version {version.version}")


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
