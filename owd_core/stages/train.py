"""The detector, from true and mined boxes, with memory prompts."""

from collections.abc import Sequence

import torch
from safetensors.torch import load_file
from torch import Tensor

from owd_core.data.tables import read_pseudo_labels
from owd_core.data.vocabulary import phrase
from owd_core.detection.building import load_weights, new_network, save_weights
from owd_core.detection.network import Classes, ImageFeatures, Target
from owd_core.detection.region.network import RegionNetwork
from owd_core.detection.viewing import remember
from owd_core.export.model_folder import CLASSES, MEMORY
from owd_core.memory.entries import Entries, photo_id
from owd_core.memory.retrieval import Shortlists
from owd_core.pretrained.runtime import autocast, upload
from owd_core.stages.collection import Collection
from owd_core.stages.context import Context
from owd_core.training.augmentation import Augmenter
from owd_core.training.dataset import CachedPriors, TrainingSet
from owd_core.training.loop import fit

INPUTS = ("split", "embed/training", "align", "propose", "mine", "index")


def run(context: Context) -> None:
    params, training = context.params, Collection(context)
    lessons = TrainingSet(training.dataset, read_pseudo_labels(context.output_of("mine") / "labels.parquet"))
    words = load_file(context.output_of("align") / CLASSES)["words"]
    classes = Classes(
        tuple(phrase(category.name) for category in training.categories), upload(words), upload(lessons.taught)
    )
    index = context.output_of("index")
    memory = Shortlists(Entries.load(index / MEMORY), load_file(index / CLASSES)["phrases"], params.memory)
    settings = context.code("train"), params.precision, params.patches, params.memory
    ahead = training.photos.cache.shelf("priors", settings, *map(context.output_of, INPUTS))

    torch.manual_seed(params.seed)
    network = new_network(params, training.aligner.v2l)
    augment = Augmenter.load(context.output_of("align"), params.train.flips)
    light = isinstance(network, RegionNetwork)
    if light:
        load_weights(network, context.output_of("propose"))

    def lesson(row: int) -> tuple[ImageFeatures, Target]:
        view, target, sha = training.view(row), lessons.target(row), training.samples[row].photo.sha
        arrays = ahead.get(sha)
        if arrays is None:
            with torch.autocast(view.grid.device.type, enabled=False):
                prototypes = memory.recall(training.context(row), view.grid.shape[2], exclude=photo_id(sha))
            with autocast(params.precision):
                arrays = CachedPriors.of(remember(view, prototypes, params.memory), target).arrays
            ahead.put(sha, arrays)
        return CachedPriors(arrays).draw(view, target), target

    def losses(rows: Sequence[int]) -> dict[str, Tensor]:
        views, targets = zip(*map(lesson, rows), strict=True)
        return network.loss(*augment(views, targets), classes) if light else network.loss(views, targets, classes)

    checkpoints = context.checkpoints(training.photos.cache, "train", *INPUTS)
    steps = fit(
        "train",
        network,
        losses,
        lessons.epoch(),
        params.train,
        params,
        context.progress,
        checkpoints,
        from_scratch=light,
        shape=lessons.shape,
    )
    if steps and isinstance(network, RegionNetwork):
        network.localises.fill_(True)
    save_weights(network, context.out)
