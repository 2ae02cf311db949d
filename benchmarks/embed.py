"""The loop of the `embed` stage, against transformers in fp32 on the same models and sizes.

    python -m benchmarks.embed PHOTOS [--precision fp32]

Both decode each photo. Only `owd` also writes its results to disk. Loading and two warm-up photos are not timed.
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch
import transformers as hf
from PIL import Image

from benchmarks.timing import seconds
from owd_core.data.images import find_images
from owd_core.data.records import Photo
from owd_core.features.store import FeatureStore
from owd_core.features.transforms import GRIDS, PROPOSALS
from owd_core.params import Params
from owd_core.pretrained import detr, runtime, weights
from owd_core.pretrained.loading import Backbones, Pretrained
from owd_core.pretrained.pixels import fit

WARM_UP = 2


def plain(files: list[Path], params: Params) -> float:
    models = [
        (
            weights.load(kind, reference, torch.float32),
            hf.AutoImageProcessor.from_pretrained(weights.resolve(reference)),
            size,
        )
        for reference, kind, size in (
            (params.patches.model, hf.AutoModel, (params.patches.cells, 14)),
            (params.proposals.pretrained, hf.AutoModelForObjectDetection, (detr.CELLS, detr.STRIDE)),
        )
    ]

    @torch.inference_mode()
    def loop(some: list[Path]) -> None:
        for file in some:
            image = Image.open(file).convert("RGB")
            for model, processor, size in models:
                width, height = fit(image, *size)
                inputs = processor(
                    image, size={"height": height, "width": width}, do_center_crop=False, return_tensors="pt"
                )
                model(**inputs.to(runtime.device()))[0].cpu()

    loop(files[:WARM_UP])
    return seconds(loop, files[WARM_UP:])


def ours(files: list[Path], params: Params) -> float:
    runtime.reuse_freed_memory()
    os.environ.pop("OWD_CACHE_DIR", None)
    records = [Photo(str(n), file.name, *Image.open(file).size, str(file.resolve())) for n, file in enumerate(files)]
    with tempfile.TemporaryDirectory() as scratch:
        store = FeatureStore(Path(scratch), Pretrained(Backbones.of(params)))
        store.fill("embed", [GRIDS, PROPOSALS], records[:WARM_UP])
        return seconds(store.fill, "embed", [GRIDS, PROPOSALS], records[WARM_UP:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=30)
    parser.add_argument("--precision", default=runtime.best_precision())
    args = parser.parse_args()
    files = find_images(args.photos)[: WARM_UP + args.images]
    params = Params.load(Path(__file__).parents[1] / "params.yaml").changed({"precision": args.precision})
    theirs, own = ((len(files) - WARM_UP) / side(files, params) for side in (plain, ours))
    print(f"images a second: owd in {args.precision} {own:.2f}, plain fp32 {theirs:.2f}, {own / theirs:.2f}x")


if __name__ == "__main__":
    main()
