"""Commands that bring a version out of the workspace."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from owd_core.errors import OwdError
from owd_core.stages.outputs import LABELS, output_of
from owd_flows.cli.options import Model, workspace_of


def report(
    context: typer.Context,
    model: Annotated[
        str | None, typer.Option(metavar="REF", help="A version number or an alias. The current one by default.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default reports/version-N.html in the workspace.")
    ] = None,
) -> None:
    """Write a version's report, as one HTML page."""
    from owd_flows.console import say
    from owd_flows.tracking.references import resolve
    from owd_flows.workspace.report import report_of

    workspace = workspace_of(context)
    version = resolve(workspace, model)
    out = out or workspace.root / "reports" / f"version-{version.version}.html"
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(report_of(workspace, version).encode())
    say(f"The report of version {version.version} is {out}")


def export(
    context: typer.Context,
    what: Annotated[
        Literal["model", "labels"],
        typer.Argument(metavar="model|labels", help="The model with its backbones, or true and mined boxes."),
    ],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    format: Annotated[Literal["coco", "yolo"], typer.Option(help="Of the labels.")] = "coco",
    model: Model = "champion",
) -> None:
    """Export the model for use with no network, or its labels for correction."""
    from owd_flows.console import say
    from owd_flows.tracking.references import model_folder, resolve
    from owd_flows.workspace import storage

    workspace = workspace_of(context)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OwdError(f"{folder} is not empty. Export to a new folder.")
    version = resolve(workspace, model)
    if what == "model":
        from owd_core.export.model_folder import export_model

        export_model(model_folder(workspace, version), folder)
        say(f"Exported version {version.version} to {folder}. Load it with owd_core.Detector.load.")
        return

    from owd_core.data.tables import read_dataset, read_pseudo_labels
    from owd_core.export.labels import export_labels

    dataset = read_dataset(storage.fetch_output(workspace, version.commit, output_of("split")))
    mined = read_pseudo_labels(storage.fetch_output(workspace, version.commit, output_of("mine")) / LABELS)
    with storage.data_of(workspace, version.commit, version.data) as root:
        done = export_labels(root, dataset, mined, folder, format)
    say(
        f"Exported {done.images:,} images of version {version.version} to {done.path}, with "
        f"{done.true_boxes:,} true boxes and {done.mined_boxes:,} model-labelled ones.\n"
        "Correct them, and bring them back with `owd add train`."
    )


def ui(
    context: typer.Context,
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    prefect_port: Annotated[int, typer.Option(min=1, max=65535)] = 4200,
) -> None:
    """Serve the MLflow and Prefect interfaces on 127.0.0.1, behind the workspace's password."""
    from owd_flows.cli.servers import serve_interfaces

    serve_interfaces(workspace_of(context), mlflow_port, prefect_port)
