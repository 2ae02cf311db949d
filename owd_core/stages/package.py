"""The model: the trained weights, the whole vocabulary, and the memory with `examples` added."""

import shutil
from collections.abc import Iterator, Sequence

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from owd_core.data.records import Category
from owd_core.data.tables import read_categories, read_hashes
from owd_core.data.vocabulary import merge, phrase
from owd_core.detection.building import WEIGHTS
from owd_core.detection.calibration import calibrated
from owd_core.detection.postprocessing import RELIANCES
from owd_core.detection.region.imprint import imprints
from owd_core.detection.region.network import RegionNetwork
from owd_core.detection.search import Searcher
from owd_core.export.model_folder import ALIGNER, CLASSES, MEMORY, Manifest
from owd_core.memory.entries import Entries
from owd_core.memory.store import shortlisted
from owd_core.stages.collection import Collection
from owd_core.stages.context import Context

DEFAULT_THRESHOLD = 0.3  # where no boxed photo was held back


def run(context: Context) -> None:
    training, examples = Collection(context), Collection(context, "examples")
    categories = merge(training.categories, examples.categories, read_categories(context.output_of("ingest", "val")))
    shutil.copyfile(context.output_of("align") / ALIGNER, context.out / ALIGNER)
    shutil.copyfile(context.output_of("train") / WEIGHTS, context.out / WEIGHTS)
    vectors = _class_vectors(context, training, categories)
    save_file(vectors, context.out / CLASSES)

    # Calibrated before the examples go in, as they may be held-back photos.
    shutil.copyfile(context.output_of("index") / MEMORY, context.out / MEMORY)
    manifest = Manifest(context.params, categories, DEFAULT_THRESHOLD, RELIANCES[0])
    manifest.save(context.out)
    searcher = Searcher(context.out)
    calibrated(manifest, searcher, training, context.progress).save(context.out)

    if context.params.memory.enabled and examples.samples:
        trained = Entries.load(context.output_of("index") / MEMORY)
        added = examples.entries(_examples(context, examples, categories), vectors["phrases"])
        added = shortlisted(added, vectors["phrases"], context.params.memory)
        boxed = {name for sample in training.samples if not sample.held_back for name in sample.labels}
        vectors["shown"][[label for label in added.labels.unique().tolist() if categories[label].name not in boxed]] = (
            True
        )
        trained = trained[~vectors["shown"][trained.labels]]  # examples take the place of mined boxes
        Entries.join([trained, added]).save(context.out / MEMORY)
        if isinstance(searcher.network, RegionNetwork):
            vectors["imprints"] = imprints(searcher.network.head, vectors["words"], trained, added)
        save_file(vectors, context.out / CLASSES)


def _class_vectors(context: Context, training: Collection, categories: Sequence[Category]) -> dict[str, Tensor]:
    """Those that training used, followed by those of the names that enter here."""
    vectors = {
        name: tensor
        for stage in ("align", "index")
        for name, tensor in load_file(context.output_of(stage) / CLASSES).items()
    }
    if new := [phrase(category.name) for category in categories[len(training.categories) :]]:
        models = training.photos.models
        vectors["words"] = torch.cat([vectors["words"], training.aligner.v2l.words(models.words.names(new)).cpu()])
        vectors["phrases"] = torch.cat([vectors["phrases"], models.embedder.names(new)])
    return vectors | {
        "imprints": torch.zeros_like(vectors["words"]),
        "shown": torch.zeros(len(categories), dtype=torch.bool),
    }


def _examples(
    context: Context, examples: Collection, categories: Sequence[Category]
) -> Iterator[tuple[int, Tensor, Tensor]]:
    labels = {category.name: label for label, category in enumerate(categories)}
    in_val = read_hashes(context.output_of("ingest", "val") / "hashes.txt")
    for row, sample in enumerate(examples.samples):
        if sample.photo.sha in in_val:
            context.progress.note(f"The example {sample.photo.name} is a `val` photo, so it is left out.")
            continue
        single = [index for index in range(len(sample.labels)) if not (sample.crowd and sample.crowd[index])]
        yield (
            row,
            torch.tensor(sample.boxes[single]),
            torch.tensor([labels[sample.labels[index]] for index in single]),
        )
