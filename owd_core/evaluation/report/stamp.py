"""Put a version's identity into its stored page. The stage cannot: it runs before the version exists."""

from dataclasses import dataclass

from owd_core.evaluation.report.templates import environment

SLOTS = ("title", "heading", "comparison")


@dataclass(frozen=True)
class Stamp:
    workspace: str
    version: int
    commit: str
    date: str  # ISO 8601
    ap: float | None
    previous: int | None = None  # the version before
    previous_ap: float | None = None
    comparable: bool = True  # whether that was scored on the same `val` by the same protocol


def stamped(page: str, stamp: Stamp) -> str:
    """Replace what lies between each pair of `<!--slot-->` comments. A page that has none comes back as it is."""
    macros = environment().get_template("stamp.html").module
    for slot in SLOTS:
        parts = page.split(f"<!--{slot}-->")
        if len(parts) == 3:
            page = parts[0] + str(getattr(macros, slot)(stamp)) + parts[2]
    return page
