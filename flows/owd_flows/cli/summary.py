"""The closing lines of a run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from owd_flows.console import headline, percent, say, table
from owd_flows.executors.local import Outcome
from owd_flows.workspace.versions import Version

if TYPE_CHECKING:
    from owd_flows.tracking.promotion import Decision


def show_stages(outcomes: Sequence[Outcome]) -> None:
    worked = [each for each in outcomes if each.how != "up to date"]
    if worked:
        rows = [(each.stage, each.how, f"{each.seconds:.1f}") for each in worked]
        total = ("all", "", f"{sum(each.seconds for each in worked):.1f}")
        table(["stage", "", "seconds"], [*rows, total], figures=["seconds"])
    if idle := len(outcomes) - len(worked):
        say(f"{idle} of {len(outcomes)} stages were up to date.")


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


def show_decision(version: Version, decision: "Decision | None") -> str:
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
