"""A scene label, a caption and candidate names for each photo."""

from owd_core.data.records import Scene
from owd_core.data.tables import write_scenes
from owd_core.errors import OwdError
from owd_core.features.transforms import scene_of, scene_transform
from owd_core.stages.context import Context
from owd_core.stages.outputs import SCENES

TRIAL = 32  # photos after which a captioner that mostly fails is stopped, rather than after hours


def run(context: Context) -> None:
    store, photos = context.store, [sample.photo for sample in context.share(context.dataset(context.role).samples)]
    transform, failed = scene_transform(store.models), set()
    for start, stop in (0, TRIAL), (TRIAL, len(photos)):
        failed |= store.fill("caption", [transform], photos[start:stop])
        # A few examples or `val` photos are too few to judge by.
        if 2 * len(failed) > (tried := len(photos[:stop])) and (context.role == "training" or tried >= TRIAL):
            raise OwdError(
                f"The captioner {context.params.caption.model} gave no usable answer for {len(failed)} of {tried} "
                "photos. Name another in caption.model, or null for the built-in one."
            )
    if context.shard:
        return
    if failed:
        context.progress.note(f"The captioner's answer was not understood for {len(failed)} of {len(photos)} photos.")
    scenes = {
        photo.sha: Scene() if photo.sha in failed else scene_of(store.models, store.get(transform, photo))
        for photo in context.progress.track("describe", photos)
    }
    write_scenes(context.out / SCENES, scenes)
