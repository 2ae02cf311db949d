"""What OVR-CNN's losses and Grad-OVD's activation maps add to the teacher, on the development split.

    python -m benchmarks.ingredients DATA WORKSPACE

WORKSPACE is the `assisted` row of `benchmarks.accuracy` on that split, and DATA the folder that the split was made
from. Both figures are of the classes whose boxes the split hides from training.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.accuracy import with_true_boxes
from owd_core.alignment.aligner import Aligner
from owd_core.boxes import cells_per_pixel, pool
from owd_core.data.records import Category, Dataset
from owd_core.data.vocabulary import phrase
from owd_core.evaluation.scoring import score
from owd_core.mining.labelling import Labeller, as_detections
from owd_core.params import Params
from owd_core.stages.context import Context
from owd_core.stages.mine import cached_candidates
from owd_core.training.alignment import train_aligner


@torch.no_grad()
def naming_accuracy(context: Context, aligner: Aligner) -> float:
    """How often V2L alone names a true `val` box rightly, averaged over the novel classes."""
    val, right = context.photos("val"), defaultdict(list)
    names = [category.name for category in val.dataset.categories]
    words = aligner.v2l.words(context.store.models.words.names([*map(phrase, names)]))
    for row, sample in enumerate(val.dataset.samples):
        grid = aligner.whitening(val.grid(row))
        boxes = torch.tensor(sample.boxes) * cells_per_pixel((sample.photo.width, sample.photo.height), grid)
        guesses = (aligner.v2l(pool(grid, boxes, centred=True)) @ words.T).argmax(1)
        for name, guess in zip(sample.labels, guesses.tolist(), strict=True):
            right[name].append(names[guess] == name)
    return float(np.mean([np.mean(right[name]) for name in context.params.evaluate.novel if name in right]))


def mining_ap50(context: Context, data: Path) -> float | None:
    """Of the ranked pseudo-labels on the boxed training photos, against the boxes that the split hid."""
    photos, novel = context.photos(), frozenset(context.params.evaluate.novel)
    truth = with_true_boxes(photos.dataset, data / "coco/boxed_base.json", novel)
    boxed = [sample for sample in photos.dataset.samples if sample.exhaustive]
    names, dim = [category.name for category in photos.dataset.categories], context.aligner.v2l.linear.in_features
    labeller = Labeller.fit(boxed, names, dim, cached_candidates(context, photos), context.params.mine)
    found = {sample.photo.sha: as_detections(labeller.labels(sample)) for sample in boxed}
    return score(Dataset(tuple(truth), tuple(map(Category, sorted(novel)))), found, context.params.evaluate)["AP50"]


def main(data: Path, workspace: Path) -> None:
    context = Context(workspace, Params.load(workspace / "params.yaml"), workspace)
    distilled = replace(context, params=context.params.changed({"align.steps": 0, "align.epochs": 0}))
    student, _ = train_aligner(distilled.run("align"), distilled.photos(), distilled.cache("align", "rarity"))
    print(f"V2L's naming: distilled {naming_accuracy(context, student):.3f}, ", end="")
    print(f"refined {naming_accuracy(context, context.aligner):.3f}", flush=True)
    for attention in ("none", "grounding"):
        changed = replace(context, params=context.params.changed({"mine.attention": attention}))
        print(f"Pseudo-label AP50 with mine.attention={attention}: {mining_ap50(changed, data):.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("workspace", type=Path)
    main(**vars(parser.parse_args()))
