"""The closing lines of a run: its version's metrics, and the promotion gate's decision."""

import json

from owd_core.stages.outputs import UNFOUND, output_of
from owd_flows.console import headline, percent, say, table
from owd_flows.tracking.promotion import Decision
from owd_flows.workspace import Workspace
from owd_flows.workspace.versions import Version

NAMES_SHOWN = 5


def show_version(version: Version) -> None:
    if keys := headline([version.metrics]):
        row = [version.version, *(percent(version.metrics[key]) for key in keys)]
        table(["version", *keys], [row], figures=keys)
        if version.metrics.get("assisted"):
            say("Assisted: a pretrained model that saw boxes, perhaps of these classes, proposes boxes.")
        if version.metrics.get("few_shot"):
            say("Few-shot: the memory holds `examples`.")
    else:
        say("There are no metrics, as there are no `val` boxes. Add some with `owd add val PATH`.")


def show_unfound(workspace: Workspace) -> None:
    """Name the classes that have no box, and for which mining found none."""
    file = workspace.root / output_of("mine") / UNFOUND
    if file.exists() and (names := json.loads(file.read_bytes()).get("unfound")):
        more = f" and {len(names) - NAMES_SHOWN:,} more, listed in {file}" if len(names) > NAMES_SHOWN else ""
        say(f"No box was given or found for {', '.join(names[:NAMES_SHOWN])}{more}.")


def show_decision(version: Version, decision: Decision | None) -> str:
    """Print what became of a version, and return the same words for the log."""
    number = version.version
    if decision is None:
        text = f"The result is still version {number}."
    elif decision.promoted:
        text = f"Version {number} is the champion: {decision.reason}. `owd promote VERSION` chooses another."
    else:
        text = f"Version {number} was not promoted: {decision.reason}. To do so anyway: owd promote {number}"
    say(text)
    return text
