"""The terminal. Results go to stdout, and all that accompanies them to stderr."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from owd_core import progress

T = TypeVar("T")

# Markup and emoji codes are off, so that a class called "[red]" or ":cat:" stays text.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

HEADLINE = ("AP", "AP50", "AP50_base", "AP50_novel", "APr")


def say(text: str) -> None:
    out.print(text, soft_wrap=True)


def note(text: str, style: str = "") -> None:
    err.print(text, style=style, soft_wrap=True)


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


def headline(rows: Iterable[Mapping[str, float | None]]) -> list[str]:
    """The headline metrics that are defined in any of the rows."""
    defined = {key for row in rows for key, value in row.items() if value is not None}
    return [key for key in HEADLINE if key in defined]


def table(header: Sequence[str], rows: Iterable[Sequence[object]], figures: Iterable[str] = ()) -> None:
    """Print a table; the columns named in `figures` align to the right."""
    grid, right = Table(box=box.SIMPLE_HEAD), set(figures)
    for name in header:
        grid.add_column(name, justify="right" if name in right else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(str, row))
    out.print(grid)


def progress_bars() -> Progress:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=err, transient=True, refresh_per_second=2, disable=not err.is_terminal)


class TerminalProgress(progress.Progress):
    """For library code that runs in this process, and so has no progress file."""

    def track(self, task: str, items: Collection[T]) -> Iterator[T]:
        with progress_bars() as bars:
            yield from bars.track(items, description=task)
