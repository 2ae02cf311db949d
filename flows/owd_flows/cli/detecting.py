"""Commands that detect objects and score detections."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from owd_core.errors import OwdError
from owd_flows.cli.options import Json, workspace_of


def detect(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_DIR...")],
    model: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help="A version number, an MLflow alias, a model folder, or `pretrained`. By default the champion, "
            "and outside a workspace the pretrained models.",
        ),
    ] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="A,B", help="Any names, seen in training or not. The model's by default.")
    ] = None,
    open_ended: Annotated[bool, typer.Option("--open-ended", help="Take the names from the captioner.")] = False,
    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="The lowest score. By default, the one chosen on held-back photos."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a COCO dataset file.")] = None,
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Write pictures with the boxes drawn.")] = None,
) -> None:
    """Find objects in images."""
    from owd_flows.cli import detection

    if classes is not None and open_ended:
        raise OwdError("--open-ended finds its own names. Give it or --classes, not both.")
    names = None if classes is None else detection.split_names(classes)
    images = detection.name_images(paths, skip=draw)
    pictures = detection.name_pictures(images, draw) if draw else {}
    if out and out.is_dir():
        raise OwdError(f"--out {out} is a folder. Name a file, such as {out / 'detections.json'}.")
    model = model or ("champion" if _has_workspace(context) else "pretrained")
    # A folder that merely happens to be called "3" or "champion" does not hide the version.
    if (Path(model) / "model.json").is_file() or "/" in model:
        folder = Path(model)
    elif model == "pretrained":
        if names is None and not open_ended:
            raise OwdError(
                "The pretrained models, which detect outside a workspace, have no classes of their own. "
                "Give --classes A,B or --open-ended, or name a trained model with -C DIR or --model FOLDER."
            )
        folder = None
    else:
        from owd_flows.tracking.references import model_folder, resolve

        workspace = workspace_of(context)
        folder = model_folder(workspace, resolve(workspace, model))
    detection.run(folder, images, names, open_ended, threshold, out, pictures)


def _has_workspace(context: typer.Context) -> bool:
    """Whether the command is in a workspace. One that -C names must exist."""
    try:
        return bool(workspace_of(context))
    except OwdError:
        if context.obj != Path():
            raise
        return False


def evaluate(
    truth: Annotated[Path, typer.Argument(help="A COCO or LVIS file.")],
    predictions: Annotated[Path, typer.Argument(help="A results list, or what `owd detect --out` wrote.")],
    protocol: Annotated[
        Literal["coco", "lvis", "lvis-fixed"] | None,
        typer.Option(help="By default lvis for federated labels, else coco.", show_default=False),
    ] = None,
    official: Annotated[bool, typer.Option("--official", help="Score with pycocotools or lvis.")] = False,
    as_json: Json = False,
) -> None:
    """Score predictions against true boxes. Needs no workspace."""
    from owd_core.evaluation.files import evaluate_files
    from owd_flows.console import percent, table

    metrics = evaluate_files(truth, predictions, protocol, official)
    if as_json:
        print(json.dumps(metrics, indent=2))
    else:
        table(["metric", "%"], [(key, percent(value)) for key, value in metrics.items()], figures="%")
