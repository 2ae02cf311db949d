"""Join one role's sources into one dataset. `owd add` has already read and checked each of them."""

from owd_core.data.joining import join
from owd_core.data.left_out import LeftOut
from owd_core.data.sources import snapshots
from owd_core.data.splitting import thumbnails
from owd_core.data.tables import read_dataset, write_dataset, write_hashes
from owd_core.errors import OwdError
from owd_core.stages.context import Context
from owd_core.stages.outputs import HASHES


def run(context: Context) -> None:
    sources = snapshots(context.root, context.role)
    limit = context.params.ingest.max_bad_share
    left_out = LeftOut()
    for folder, info in sources.items():
        dropped = LeftOut.read(folder)
        if info.unreadable > limit * info.listed:
            fault = (
                f"{info.unreadable:,} of the {info.listed:,} images of {info.name} "
                f"({context.role}) cannot be used, more than ingest.max_bad_share ({limit:g}). "
                "Repair them, or raise that share."
            )
            raise OwdError("\n  ".join([fault, *dropped.lines()]))
        left_out.include(dropped)
    dataset = join(map(read_dataset, sources), left_out)
    write_dataset(context.out, dataset)
    left_out.write(context.out)
    if context.role == "val":
        photos = [sample.photo for sample in dataset.samples]
        pairs = zip(photos, thumbnails(context.root, photos), strict=True)
        write_hashes(context.out / HASHES, {photo.sha: thumbnail for photo, thumbnail in pairs})
    for line in left_out.lines():
        context.progress.note(line)
