"""The visual memory: an entry per box, indexed in Milvus, and each class's shortlist from there."""

from safetensors.torch import save_file

from owd_core.data.vocabulary import phrase
from owd_core.export.model_folder import CLASSES, MEMORY
from owd_core.memory.store import shortlisted
from owd_core.stages.context import Context
from owd_core.stages.outputs import ENTRIES
from owd_core.training.dataset import TrainingSet


def run(context: Context) -> None:
    params, photos = context.params.memory, context.photos()
    labelled = TrainingSet(photos.dataset, context.pseudo_labels() if params.pseudo_labels else [])
    phrases = context.store.models.embedder.names([phrase(category.name) for category in photos.dataset.categories])
    targets = ((row, labelled.target(row)) for row in context.progress.track("index", labelled.rows * params.enabled))
    entries = photos.entries(((row, each.boxes, each.labels) for row, each in targets), phrases, context.extractor)
    entries.save(context.out / ENTRIES)
    shortlisted(entries, phrases, params).save(context.out / MEMORY)
    save_file({"phrases": phrases}, context.out / CLASSES)
