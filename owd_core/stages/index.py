"""The visual memory: an entry per box, indexed in Milvus, and each class's shortlist from there."""

from safetensors.torch import save_file

from owd_core.data.tables import read_pseudo_labels
from owd_core.data.vocabulary import phrase
from owd_core.export.model_folder import CLASSES, MEMORY
from owd_core.memory.store import shortlisted
from owd_core.stages.collection import Collection
from owd_core.stages.context import Context
from owd_core.training.dataset import TrainingSet


def run(context: Context) -> None:
    params, training = context.params.memory, Collection(context)
    mined = read_pseudo_labels(context.output_of("mine") / "labels.parquet") if params.pseudo_labels else []
    lessons = TrainingSet(training.dataset, mined)
    phrases = training.photos.models.embedder.names([phrase(category.name) for category in training.categories])
    targets = (
        (row, lessons.target(row)) for row in context.progress.track("index", lessons.rows if params.enabled else [])
    )
    entries = training.entries(((row, target.boxes, target.labels) for row, target in targets), phrases)
    entries.save(context.out / "entries.safetensors")
    shortlisted(entries, phrases, params).save(context.out / MEMORY)
    save_file({"phrases": phrases}, context.out / CLASSES)
