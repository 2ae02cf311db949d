"""The model: the trained weights, the whole vocabulary, and the memory with `examples` added."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from safetensors.torch import load_file
from torch import Tensor

from owd_core.data.left_out import LeftOut
from owd_core.data.records import Category, Dataset
from owd_core.data.splitting import without_val
from owd_core.data.tables import read_categories
from owd_core.data.vocabulary import merge, phrase
from owd_core.detection.classes import ClassVectors
from owd_core.detection.network import Network
from owd_core.detection.settings import Supervision
from owd_core.detector import Detector
from owd_core.export.model_folder import CLASSES, MEMORY, NETWORK, ModelConfig
from owd_core.memory.entries import Entries
from owd_core.memory.store import shortlisted
from owd_core.pretrained.runtime import upload
from owd_core.stages.context import Context
from owd_core.stages.outputs import FLIPS, HASHES
from owd_core.training.augmentation import Augmenter
from owd_core.training.dataset import TrainingSet
from owd_core.training.finishing import calibrated, with_examples, with_layouts, with_teacher_checked


def run(context: Context) -> None:
    training, examples = context.photos(), context.photos("examples")
    trained = training.dataset.categories
    categories = merge(trained, examples.dataset.categories, read_categories(context.output_of("ingest", "val")))
    config = ModelConfig.of(context.params, categories)
    network = Network.build(config.network, context.aligner.v2l)
    network.load(context.output_of("train") / NETWORK)
    vectors, entries = _class_vectors(context, training.dataset), Entries.load(context.output_of("index") / MEMORY)
    models = copy.copy(context.store.models)
    models.backbones = config.backbones
    detector = Detector(config, models, network, context.aligner, vectors, entries)
    if new := [phrase(category.name) for category in categories[len(trained) :]]:
        detector = replace(detector, vectors=vectors.joined(detector.query.embed(new)))
    labelled = TrainingSet(training.dataset)
    targets = zip(labelled.rows, map(labelled.target, labelled.rows), strict=True)
    detector = with_teacher_checked(detector, training, ((row, each.boxes, each.labels) for row, each in targets))
    detector = with_layouts(detector, training, Augmenter.load(context.output_of("align") / FLIPS), context.progress)
    detector = calibrated(detector, training, context.progress)  # before the examples, which may be held-back photos
    if context.params.memory.enabled and examples.dataset.samples:
        phrases, objects = detector.vectors.phrases.cpu(), [*_objects(context, examples.dataset, categories)]
        added, detector = (
            examples.entries(objects, phrases, context.extractor),
            with_teacher_checked(detector, examples, objects),
        )
        detector = with_examples(detector, shortlisted(added, phrases, context.params.memory), training.dataset)
    detector.save(context.out)


def _class_vectors(context: Context, training: Dataset) -> ClassVectors:
    """The vectors of the classes that training knew."""
    words = load_file(context.output_of("align") / CLASSES)["words"]
    phrases = load_file(context.output_of("index") / CLASSES)["phrases"]
    kinds = dict.fromkeys((label.label for label in context.pseudo_labels()), Supervision.MINED)
    kinds |= {name: Supervision.BOXED for sample in training.samples if not sample.held_back for name in sample.labels}
    supervision = torch.tensor(
        [kinds.get(each.name, Supervision.UNSEEN) for each in training.categories], dtype=torch.long
    )
    return ClassVectors.of(*map(upload, (words, phrases, supervision)))


def _objects(
    context: Context, examples: Dataset, categories: Sequence[Category]
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """The row, boxes and labels of each example photo that is no copy of one in `val`."""
    labels = {category.name: label for label, category in enumerate(categories)}
    left_out = LeftOut()
    usable = without_val(examples, context.root, context.output_of("ingest", "val") / HASHES, left_out)
    for line in left_out.lines():
        context.progress.note(f"Examples: {line}")
    kept = {sample.photo.sha for sample in usable.samples}
    for row, sample in enumerate(examples.samples):
        if sample.photo.sha not in kept:
            continue
        single = [index for index in range(len(sample.labels)) if not (sample.crowd and sample.crowd[index])]
        yield row, torch.tensor(sample.boxes[single]), torch.tensor([labels[sample.labels[index]] for index in single])
