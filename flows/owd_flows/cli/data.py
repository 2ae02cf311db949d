"""Commands that make a workspace and fill it."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from owd_flows.cli.options import workspace_of

Role = Annotated[
    Literal["train", "val", "examples", "captions", "images", "vocabulary"],
    typer.Argument(
        metavar="ROLE",
        help="train or val (boxes), examples (a few boxes, for the memory only), captions, images (bare) "
        "or vocabulary (more names).",
    ),
]
Split = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which split of the dataset: by default the one named for the role.")
]


def absolute(path: Path) -> Path:
    """Links are kept, so that a source such as `latest` is followed wherever it comes to point."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def init(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    sample: Annotated[bool, typer.Option("--sample", help="Fill it with composed demonstration scenes.")] = False,
    profile: Annotated[Literal["small", "large"], typer.Option(help="large needs a GPU.")] = "small",
) -> None:
    """Make a workspace: a git and DVC repository for one detector."""
    from owd_flows.console import say
    from owd_flows.workspace.creation import create

    folder = context.obj / folder
    workspace = create(folder, profile, sample)
    step = "run" if sample else "add train PATH"
    say(f"Made the workspace {workspace.root}\nNext: owd -C {shlex.quote(str(folder))} {step}")


def add(
    context: typer.Context,
    role: Role,
    path: Annotated[Path, typer.Argument(help="An annotation file, or a dataset's folder or archive.")],
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the images are, if not beside the file.")
    ] = None,
    split: Split = None,
) -> None:
    """Copy a source into the workspace, and follow it from now on."""
    from owd_core.data.sources import Source
    from owd_flows.console import say
    from owd_flows.workspace import sources

    workspace = workspace_of(context)
    source = Source(role, absolute(path), images and absolute(images), split)
    summary = sources.add(workspace, source)
    say("\n  ".join([f"Added {sources.describe(source)}", *summary.lines()]))
    if summary.left_out.lines():
        say(f"The whole list is in {workspace.root / 'data' / role / source.key / 'left_out.json'}")


def remove(context: typer.Context, role: Role, path: Path, split: Split = None) -> None:
    """Take a source out. Its own files stay, and so do the versions that used it."""
    from owd_flows.console import say
    from owd_flows.workspace import sources

    for source in sources.remove(workspace_of(context), role, absolute(path), split):
        say(f"Removed {sources.describe(source)}")


def sources(context: typer.Context) -> None:
    """List the sources that the workspace follows."""
    from owd_flows.console import say
    from owd_flows.workspace.sources import describe, followed

    lines = [
        describe(each.source) + ("  (paused: add it again to resume)" if each.paused else "")
        for each in followed(workspace_of(context))
    ]
    say("\n".join(lines) or "There are no sources yet. Add one with `owd add ROLE PATH`.")
