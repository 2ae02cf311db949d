"""The stage graph and its staleness, as DVC reads them from `dvc.yaml`."""

from dataclasses import dataclass

from owd_core.errors import OwdError
from owd_flows.workspace import Workspace
from owd_flows.workspace.storage import open_dvc


@dataclass(frozen=True)
class Stage:
    name: str  # DVC's: "split", or "embed@val" for one role
    needs: tuple[str, ...]
    due: bool  # it is stale, or follows a stage that is


def plan(workspace: Workspace, until: str | None = None) -> list[Stage]:
    """The stages in an order that they can run in; with `until`, that stage and what it needs."""
    with open_dvc(workspace) as repo:
        declared = [stage for stage in repo.index.stages if not stage.is_data_source]
        needs = {
            stage.name: [other.name for other in declared if repo.index.graph.has_edge(stage, other)]
            for stage in declared
        }
        stale = set(repo.status())

    targets = [name for name in needs if until in (None, name, name.partition("@")[0])]
    if not targets:
        known = dict.fromkeys(name.partition("@")[0] for name in needs)
        raise OwdError(f"--until {until} names no stage. The stages are {', '.join(known)}.")

    stages: dict[str, Stage] = {}

    def visit(name: str) -> Stage:
        if name not in stages:
            earlier = [visit(need) for need in needs[name]]
            stages[name] = Stage(name, tuple(needs[name]), name in stale or any(each.due for each in earlier))
        return stages[name]

    for name in targets:
        visit(name)
    return list(stages.values())
