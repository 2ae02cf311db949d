"""Commands that list versions and choose among them."""

import json
from typing import Annotated

import typer

from owd_flows.cli.options import Json, workspace_of

VersionArgument = Annotated[str, typer.Argument(metavar="VERSION", help="A version number or an alias.")]


def history(context: typer.Context, as_json: Json = False) -> None:
    """List the versions, with what changed in each, its metrics and its aliases."""
    from owd_flows.console import headline, percent, say, table
    from owd_flows.tracking.references import listing

    rows = listing(workspace_of(context))
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    if not rows:
        say("There are no versions yet. `owd run` makes one.")
        return
    keys = headline(row["metrics"] for row in rows)
    cells = [
        [
            f"{row['version']}{' *' if row['current'] else ''}",
            *(percent(row["metrics"].get(key)) for key in keys),
            "\n".join(row["aliases"]),
        ]
        for row in rows
    ]
    table(["version", *keys, "alias"], cells, figures=keys)
    for row in rows:
        promotion = [f"promotion: {row['promotion']}"] if row["promotion"] else []
        say(
            "\n  ".join(
                [
                    f"Version {row['version']}, {row['date'][:10]}, commit {row['commit'][:8]}",
                    *row["changes"],
                    *promotion,
                ]
            )
        )
    say("\n* The version that the workspace holds.")


def promote(context: typer.Context, reference: VersionArgument) -> None:
    """Make a version the champion, whatever its metrics. Nothing else changes."""
    from owd_flows.console import say
    from owd_flows.tracking import publishing
    from owd_flows.tracking.references import resolve

    workspace = workspace_of(context)
    version = resolve(workspace, reference)
    publishing.promote(workspace, version)
    say(f"Version {version.version} is the champion.")


def rollback(context: typer.Context, reference: VersionArgument) -> None:
    """Restore a version's data, parameters, memory, model and alias, as a new commit."""
    from owd_flows.console import say
    from owd_flows.tracking.publishing import roll_back
    from owd_flows.tracking.references import resolve
    from owd_flows.workspace import versions
    from owd_flows.workspace.sources import describe

    workspace = workspace_of(context)
    version, before = resolve(workspace, reference), versions.current(workspace)
    paused = roll_back(workspace, version)
    say(f"The workspace holds version {version.version}, which is the champion.")
    for source in paused:
        say(f"Paused {describe(source)}, which has changed since. Add it again to resume.")
    if before and before != version:
        say(f"To undo this: owd rollback {before.version}")
