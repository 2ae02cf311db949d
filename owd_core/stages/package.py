"""The model: the trained weights, the whole vocabulary, and the memory with `examples` added."""

from collections.abc import Iterator, Sequence

import torch
from safetensors.torch import load_file
from torch import Tensor

from owd_core.data.records import Category, Dataset
from owd_core.data.tables import read_categories, read_hashes
from owd_core.data.vocabulary import merge, phrase
from owd_core.detection.classes import ClassVectors
from owd_core.detection.network import Network
from owd_core.detector import Detector
from owd_core.export.model_folder import CLASSES, MEMORY, NETWORK, ModelConfig
from owd_core.memory.entries import Entries
from owd_core.memory.store import shortlisted
from owd_core.pretrained.runtime import upload
from owd_core.stages.context import Context
from owd_core.stages.outputs import HASHES
from owd_core.training.finishing import calibrated, with_examples


def run(context: Context) -> None:
    training, examples = context.photos(), context.photos("examples")
    trained = training.dataset.categories
    categories = merge(trained, examples.dataset.categories, read_categories(context.output_of("ingest", "val")))
    config = ModelConfig.of(context.params, categories)
    network = Network.build(config.network, context.aligner.v2l)
    network.load(context.output_of("train") / NETWORK)
    vectors = _class_vectors(context, categories[len(trained) :])
    detector = Detector(config, context.aligner, network, vectors, Entries.load(context.output_of("index") / MEMORY))
    detector = calibrated(detector, training, context.progress)  # before the examples, which may be held-back photos
    if context.params.memory.enabled and examples.dataset.samples:
        phrases = vectors.phrases.cpu()
        added = examples.entries(_objects(context, examples.dataset, categories), phrases, context.extractor)
        detector = with_examples(detector, shortlisted(added, phrases, context.params.memory), training.dataset)
    detector.save(context.out)


def _class_vectors(context: Context, new: Sequence[Category]) -> ClassVectors:
    """The vectors of the classes that training knew, followed by those of the `new` ones."""
    words = upload(load_file(context.output_of("align") / CLASSES)["words"])
    phrases = load_file(context.output_of("index") / CLASSES)["phrases"]
    if texts := [phrase(category.name) for category in new]:
        words = torch.cat([words, context.aligner.v2l.words(context.store.models.words.names(texts))])
        phrases = torch.cat([phrases, context.store.models.embedder.names(texts)])
    return ClassVectors.of(words, upload(phrases))


def _objects(
    context: Context, examples: Dataset, categories: Sequence[Category]
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """The row, boxes and labels of each example photo that is not in `val`."""
    labels = {category.name: label for label, category in enumerate(categories)}
    in_val = read_hashes(context.output_of("ingest", "val") / HASHES)
    for row, sample in enumerate(examples.samples):
        if sample.photo.sha in in_val:
            context.progress.note(f"The example {sample.photo.name} is a `val` photo, so it is left out.")
            continue
        single = [index for index in range(len(sample.labels)) if not (sample.crowd and sample.crowd[index])]
        yield row, torch.tensor(sample.boxes[single]), torch.tensor([labels[sample.labels[index]] for index in single])
