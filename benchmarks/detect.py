"""Detection with all of a model's classes, against ten of them, through each interface.

    python -m benchmarks.detect WORKSPACE PHOTOS

Python and the MLflow model are timed once loaded. The command's time includes its start.
"""

import argparse
import tempfile
from pathlib import Path

import pandas

from benchmarks.commands import owd
from benchmarks.timing import seconds
from owd_core import Detector
from owd_core.data.images import find_images
from owd_flows.workspace import Workspace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=16)
    args = parser.parse_args()
    import mlflow  # after owd_flows, which turns its reporting off

    workspace, files = Workspace.find(args.workspace), find_images(args.photos)[: args.images]
    mlflow.set_tracking_uri(workspace.tracking_uri)
    detector = Detector.load(workspace.root / "out/package")
    served = mlflow.pyfunc.load_model(f"models:/{workspace.name}@champion")
    names, rows = [category.name for category in detector.categories], {"image": [file.read_bytes() for file in files]}

    def command(classes: list[str]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            options = ["--classes", ",".join(classes)] if classes != names else []
            owd("-C", workspace.root, "detect", *files, *options, "--out", Path(scratch) / "found.json")

    interfaces = {
        "Python": lambda classes: detector.detect(files, classes),
        "MLflow model": lambda classes: served.predict(pandas.DataFrame(rows), params={"classes": classes}),
        "command": command,
    }
    detector.detect(files[:2])
    served.predict(pandas.DataFrame(rows)[:2])
    for name, detect in interfaces.items():
        few, every = (seconds(detect, classes) / len(files) for classes in (names[:10], names))
        print(f"{name}: {every:.3f} s an image with {len(names):,} classes, {few:.3f} with 10, {every / few:.2f}x")


if __name__ == "__main__":
    main()
