"""Images per second of each large role, against a plain fp32 loop over the same model, one image at a time.

    python -m benchmarks.gpu            # full size; needs a GPU with 80 GB
    python -m benchmarks.gpu --tiny     # only shows that it runs

The weights are random, so this says nothing about accuracy. Times include resizing but not JPEG decoding.
"""

import argparse
import copy
import gc
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from PIL import Image
from torchvision.transforms.functional import to_tensor

from benchmarks import random_models
from owd_core.detection.grounding_dino.network import GroundingDinoNetwork
from owd_core.detection.network import Classes, Target
from owd_core.detection.settings import network_settings
from owd_core.features.extractor import ImageFeatures
from owd_core.memory.priors import find_priors
from owd_core.params import Params
from owd_core.pretrained import runtime
from owd_core.pretrained.blip import BlipMatcher
from owd_core.pretrained.owl import OwlProposer
from owd_core.pretrained.patches import PatchEncoder
from owd_core.pretrained.prompting import JSON_REQUEST
from owd_core.pretrained.roles import Proposals
from owd_core.pretrained.teacher import Teacher
from owd_core.pretrained.vlm import VlmCaptioner

Row = tuple[str, float, float]  # what was timed, then our rate and the plain loop's
PARAMS = Params.load(Path(__file__).parents[1] / "params.yaml")
BATCH = 8
ANSWER_TOKENS = 64  # a random captioner never stops by itself
CAPTIONS = [f"kind1 kind2 {name} kind4 kind5 kind6 kind7 kind8 kind9." for name in random_models.KINDS[:5]]


def photos(count: int, full: bool) -> list[Image.Image]:
    shape = (count, 480, 640, 3) if full else (count, 48, 64, 3)
    return [Image.fromarray(pixels) for pixels in np.random.default_rng(0).integers(0, 256, shape, np.uint8)]


def view_of(image: Image.Image, classes: int, prompts: int = PARAMS.memory.prompts) -> ImageFeatures:
    """With anchors from a random memory."""
    grid = torch.randn(28, 37, 16, device=runtime.device())
    prototypes = torch.randn(classes, 16, device=grid.device)
    labels = torch.arange(classes if prompts else 0, device=grid.device)
    priors = find_priors(grid, prototypes, labels, PARAMS.memory.anchors, prompts)
    nothing = Proposals(grid.new_zeros(0, 4), grid.new_zeros(0))
    return ImageFeatures(image.size, lambda: image, grid, grid, nothing, prototypes, priors)


def target_of(image: Image.Image, classes: int) -> Target:
    """One box, of the last class."""
    box = torch.tensor([[0.2, 0.3, 0.6, 0.9]]) * torch.tensor(image.size).repeat(2)
    parts = box, torch.tensor([classes - 1]), torch.ones(1), torch.ones(classes, dtype=torch.bool)
    return Target(*(part.to(runtime.device()) for part in parts))


def rate(work: Callable[[Any], object], images: list[Image.Image], batch: int = 1) -> float:
    """The first batch only warms up."""
    clock = []
    for start in range(0, len(images), batch):
        work(images[start : start + batch])
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        clock.append(time.perf_counter())
    return (len(images) - batch) / (clock[-1] - clock[0])


def pixels_of(processor: Any, images: list[Image.Image], **options: Any) -> torch.Tensor:
    pixels: torch.Tensor = processor(images, return_tensors="pt", **options)["pixel_values"]
    return pixels.to(runtime.device())


def patches(folder: Path, full: bool) -> Iterator[Row]:
    reference = random_models.patches(folder, full)
    ours = PatchEncoder(reference, PARAMS.patches.cells, runtime.best_precision())
    rows, columns, _ = ours(photos(1, full))[0].grid.shape
    model = hf.AutoModel.from_pretrained(reference, use_kernels=False).to(runtime.device())
    processor = hf.BitImageProcessor(size={"height": 14 * rows, "width": 14 * columns}, do_center_crop=False)
    plain = rate(lambda images: model(pixels_of(processor, images))[0].cpu(), photos(17, full))
    yield "patches", rate(ours, photos(5 * BATCH, full), BATCH), plain


def teacher(folder: Path, full: bool) -> Iterator[Row]:
    ours = Teacher(random_models.embedder(folder, full), 576 if full else 100, runtime.best_precision())
    tower, side = copy.deepcopy(ours.model).float(), 384 if full else 160

    def plain(one: list[Image.Image]) -> Any:
        return tower(to_tensor(one[0].resize((side, side)))[None].to(runtime.device())).cpu()

    yield "teacher", rate(ours, photos(5 * BATCH, full), BATCH), rate(plain, photos(17, full))


def captioner(folder: Path, full: bool) -> Iterator[Row]:
    ours = VlmCaptioner(random_models.captioner(folder), "bf16" if full else "fp32", 10)
    ours.model, question = random_models.qwen(ours.processor, full), JSON_REQUEST.format(max_names=10)
    batched = rate(lambda images: ours.ask(images, question, ANSWER_TOKENS), photos(2 * BATCH, full), BATCH)
    model = ours.model.float()

    def plain(images: list[Image.Image]) -> Any:
        inputs = ours.processor(images=images, text=[ours.prompt(question)], return_tensors="pt").to(model.device)
        return model.generate(**inputs, do_sample=False, max_new_tokens=ANSWER_TOKENS)

    yield f"captioner, {ANSWER_TOKENS} tokens", batched, rate(plain, photos(2, full))


def proposer(folder: Path, full: bool) -> Iterator[Row]:
    ours = OwlProposer(random_models.proposer(folder, full), runtime.best_precision(), PARAMS.proposals.keep)
    query = torch.ones(1, 16, dtype=torch.long, device=runtime.device())
    plain = rate(lambda one: ours.model(query, pixels_of(ours.processor, one)).pred_boxes.cpu(), photos(5, full))
    yield "proposer", rate(ours, photos(3 * BATCH, full), BATCH), plain


def matcher(folder: Path, full: bool) -> Iterator[Row]:
    ours = BlipMatcher(random_models.matcher(folder, full), runtime.best_precision())
    model = copy.deepcopy(ours.model).requires_grad_()

    @torch.enable_grad()
    def plain(images: list[Image.Image]) -> None:
        for caption in CAPTIONS:
            inputs = ours.processor(images, caption, return_tensors="pt").to(model.device)
            model(inputs["input_ids"], inputs["pixel_values"]).itm_score[0, 1].backward()

    mapped = rate(lambda one: [ours(one[0], caption, [(0, 5)]) for caption in CAPTIONS], photos(7, full))
    yield f"Grad-CAM, {len(CAPTIONS)} captions", mapped, rate(plain, photos(5, full))


def detector(folder: Path, full: bool) -> Iterator[Row]:
    reference = random_models.detector(folder, full)
    ours, precision = (
        GroundingDinoNetwork(network_settings(PARAMS.changed({"train.pretrained": reference}))),
        runtime.best_precision(),
    )
    model, count = ours.model.net, len(random_models.KINDS)
    classes = Classes(random_models.KINDS, torch.zeros(count, 0))
    texts = [chunk.ids[None] for chunk in ours.chunks(classes.phrases, range(count))]

    def score(images: list[Image.Image]) -> None:
        with runtime.autocast(precision):
            ours.score(view_of(images[0], count), classes).scores.amax(1).cpu()

    def plain_score(images: list[Image.Image]) -> None:
        pixels = pixels_of(ours.preprocess, images)
        for ids in texts:
            model(pixels, ids).logits.cpu()

    yield "detector, 1,203 classes", rate(score, photos(3, full)), rate(plain_score, photos(2, full))

    @torch.enable_grad()
    def learn(images: list[Image.Image]) -> None:
        with runtime.autocast(precision):
            categories = ours.loss([view_of(images[0], count)], [target_of(images[0], count)], classes)
        torch.stack(list(categories.values())).sum().backward()

    @torch.enable_grad()
    def plain_learn(images: list[Image.Image]) -> None:
        box = torch.tensor([[0.4, 0.6, 0.4, 0.6]], device=model.device)
        labels = [{"boxes": box, "class_labels": box.new_zeros(1).long()}]
        model(pixels_of(ours.preprocess, images), texts[0], labels=labels).loss.backward()

    yield "detector, training", rate(learn, photos(4, full)), rate(plain_learn, photos(3, full))


ROLES = {role.__name__: role for role in (patches, detector, proposer, matcher, captioner, teacher)}


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--roles", nargs="+", choices=ROLES, default=list(ROLES))
    options = parser.parse_args()
    if not (options.tiny or torch.cuda.is_available()):
        parser.error("full-size models need a GPU; without one, pass --tiny")
    hf.logging.disable_progress_bar()
    hardware = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    print(f"{hardware}, {runtime.best_precision()}, torch {torch.__version__}, transformers {hf.__version__}")
    print("\n| Images per second | owd | Plain fp32 | Ratio |\n|---|---|---|---|")
    failed = False
    for name in options.roles:
        try:
            with tempfile.TemporaryDirectory() as folder:
                for what, ours, plain in ROLES[name](Path(folder), not options.tiny):
                    print(f"| {what} | {ours:.2f} | {plain:.2f} | {ours / plain:.1f} |", flush=True)
        except Exception:  # the other roles are still worth timing
            failed = True
            print(f"| {name} | failed | | |\n{traceback.format_exc(limit=-6)}", flush=True)
        gc.collect()
        torch.cuda.empty_cache()
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
