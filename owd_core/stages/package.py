"""The model: the trained weights, the whole vocabulary, and the memory with `examples` added."""

import shutil
from collections.abc import Iterator, Sequence

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from owd_core.bundle import ALIGNER, CLASSES, MEMORY, Manifest
from owd_core.data.records import Term
from owd_core.data.tables import read_hashes, read_terms
from owd_core.data.vocabulary import merge, phrase
from owd_core.detection.building import WEIGHTS
from owd_core.detection.imprint import imprints
from owd_core.detection.region import RegionNetwork
from owd_core.detection.search import Searcher
from owd_core.detection.selection import RELIANCES
from owd_core.memory.entries import Entries
from owd_core.memory.store import shortlisted
from owd_core.stages.calibration import calibrated
from owd_core.stages.collection import Collection
from owd_core.stages.context import Context

DEFAULT_THRESHOLD = 0.3  # where no boxed photo was held back


def run(context: Context) -> None:
    training, examples = Collection(context), Collection(context, "examples")
    terms = merge(training.terms, examples.terms, read_terms(context.output_of("ingest", "val")))
    shutil.copyfile(context.output_of("align") / ALIGNER, context.out / ALIGNER)
    shutil.copyfile(context.output_of("train") / WEIGHTS, context.out / WEIGHTS)
    vectors = _class_vectors(context, training, terms)
    save_file(vectors, context.out / CLASSES)

    # Calibrated before the examples go in, as they may be held-back photos.
    shutil.copyfile(context.output_of("index") / MEMORY, context.out / MEMORY)
    manifest = Manifest(context.params, terms, DEFAULT_THRESHOLD, RELIANCES[0])
    manifest.save(context.out)
    searcher = Searcher(context.out)
    calibrated(manifest, searcher, training, context.progress).save(context.out)

    if context.params.memory.enabled and examples.samples:
        trained = Entries.load(context.output_of("index") / MEMORY)
        added = examples.entries(_examples(context, examples, terms), vectors["phrases"])
        added = shortlisted(added, vectors["phrases"], context.params.memory)
        boxed = {name for sample in training.samples if not sample.held_back for name in sample.labels}
        vectors["shown"][[label for label in added.labels.unique().tolist() if terms[label].name not in boxed]] = True
        trained = trained[~vectors["shown"][trained.labels]]  # examples take the place of mined boxes
        Entries.join([trained, added]).save(context.out / MEMORY)
        if isinstance(searcher.network, RegionNetwork):
            vectors["imprints"] = imprints(searcher.network.head, vectors["words"], trained, added)
        save_file(vectors, context.out / CLASSES)


def _class_vectors(context: Context, training: Collection, terms: Sequence[Term]) -> dict[str, Tensor]:
    """Those that training used, followed by those of the names that enter here."""
    vectors = {
        name: tensor
        for stage in ("align", "index")
        for name, tensor in load_file(context.output_of(stage) / CLASSES).items()
    }
    if new := [phrase(term.name) for term in terms[len(training.terms) :]]:
        models = training.photos.models
        vectors["words"] = torch.cat([vectors["words"], training.aligner.v2l.words(models.words.names(new)).cpu()])
        vectors["phrases"] = torch.cat([vectors["phrases"], models.embedder.names(new)])
    return vectors | {
        "imprints": torch.zeros_like(vectors["words"]),
        "shown": torch.zeros(len(terms), dtype=torch.bool),
    }


def _examples(context: Context, examples: Collection, terms: Sequence[Term]) -> Iterator[tuple[int, Tensor, Tensor]]:
    labels = {term.name: label for label, term in enumerate(terms)}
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
