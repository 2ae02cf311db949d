"""Gather every training photo, less those of `val`, and mark the held-back slice."""

from owd_core.data.joining import join
from owd_core.data.left_out import LeftOut
from owd_core.data.records import Dataset
from owd_core.data.splitting import hold_back, without
from owd_core.data.tables import read_dataset, read_hashes, write_dataset
from owd_core.errors import OwdError
from owd_core.stages.context import Context
from owd_core.stages.outputs import HASHES

ROLES = ("train", "captions", "images", "vocabulary")


def run(context: Context) -> None:
    left_out = LeftOut()
    everything = join((read_dataset(context.output_of("ingest", role)) for role in ROLES), left_out)
    training = without(everything, read_hashes(context.output_of("ingest", "val") / HASHES), left_out)
    if not _teaches(training):
        raise OwdError(
            "There is nothing to learn from: every training photo is also in val. Give val photos of its own."
            if _teaches(everything)
            else "There is nothing to learn from. Add boxes with `owd add train PATH`, captions with "
            "`owd add captions PATH`, or photos and names with `owd add images PATH` and `owd add vocabulary PATH`."
        )
    write_dataset(context.out, hold_back(training, context.params.split.held_back))
    left_out.write(context.out)
    for line in left_out.lines():
        context.progress.note(line)


def _teaches(dataset: Dataset) -> bool:
    """A caption may name its own classes. Any other photo needs a class to look for."""
    return any(sample.captions or dataset.categories for sample in dataset.samples)
