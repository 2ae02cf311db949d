"""Gather every training photo, less those of `val` and their copies, and mark the held-back slice."""

from owd_core.data.joining import join
from owd_core.data.left_out import LeftOut
from owd_core.data.records import Dataset
from owd_core.data.splitting import CLOSE_FRAME, hold_back, without_val
from owd_core.data.tables import read_hashes, write_dataset
from owd_core.errors import OwdError
from owd_core.stages.context import Context
from owd_core.stages.outputs import HASHES

ROLES = ("train", "captions", "images", "vocabulary")
MAX_SHARE_IN_VAL = 0.5  # of `train`: more than this is one dataset added twice, not a few strays
CLOSE_FRAMES = ".owd/close_to_val.txt"  # not among the outputs, or a change to this list alone would retrain


def run(context: Context) -> None:
    left_out, hashes = LeftOut(), context.output_of("ingest", "val") / HASHES
    datasets = {role: context.dataset(role) for role in ROLES}
    boxed = {sample.photo.sha for sample in datasets["train"].samples}
    if (shared := len(boxed & read_hashes(hashes).keys())) > MAX_SHARE_IN_VAL * len(boxed):
        raise OwdError(
            f"{shared:,} of the {len(boxed):,} photos of train are also in val. See `owd sources`, and give val "
            "photos of its own: `owd remove val PATH`, then add another folder or --split."
        )
    everything = join(datasets.values(), left_out)
    training = without_val(everything, context.root, hashes, left_out)
    if not _teaches(training):
        raise OwdError(
            "There is nothing to learn from: every training photo is also in val. Give val photos of its own."
            if _teaches(everything)
            else "There is nothing to learn from. Add boxes with `owd add train PATH`, captions with "
            "`owd add captions PATH`, or photos and names with `owd add images PATH` and `owd add vocabulary PATH`."
        )
    write_dataset(context.out, hold_back(training, context.params.split.held_back))
    for line in left_out.lines():
        context.progress.note(line)
    _list_close_frames(context, left_out.notes.pop(CLOSE_FRAME, []))
    left_out.write(context.out)


def _list_close_frames(context: Context, names: list[str]) -> None:
    file = context.root / CLOSE_FRAMES
    file.unlink(missing_ok=True)
    if names:
        file.parent.mkdir(exist_ok=True)
        file.write_text("".join(f"{name}\n" for name in names), encoding="utf-8")
        context.progress.note(f"Photos so close to val flatter its scores. All are listed in {CLOSE_FRAMES}.")


def _teaches(dataset: Dataset) -> bool:
    """A caption may name its own classes. Any other photo needs a class to look for."""
    return any(sample.captions or dataset.categories for sample in dataset.samples)
