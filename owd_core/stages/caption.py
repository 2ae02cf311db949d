"""A scene label, a caption and candidate names for each photo."""

from owd_core.data.records import Scene
from owd_core.data.tables import write_scenes
from owd_core.features import transforms
from owd_core.stages.context import Context
from owd_core.stages.outputs import SCENES


def run(context: Context) -> None:
    photos = [sample.photo for sample in context.share(context.dataset(context.role).samples)]
    context.store.fill("caption", [transforms.SCENES], photos)
    if context.shard:
        return
    scenes = {photo.sha: transforms.unpack_scene(context.store.get(transforms.SCENES, photo)) for photo in photos}
    if failed := sum(scene == Scene() for scene in scenes.values()):
        context.progress.note(f"The captioner's answer was not understood for {failed} of {len(scenes)} photos.")
    write_scenes(context.out / SCENES, scenes)
