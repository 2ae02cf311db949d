"""A scene label, a caption and candidate names for each photo."""

import json
from collections.abc import Sequence
from dataclasses import astuple

from PIL.Image import Image

from owd_core.cache import Arrays, pack_json
from owd_core.data.records import Scene
from owd_core.data.tables import write_scenes
from owd_core.features.store import Job, Photos
from owd_core.stages.context import Context


def run(context: Context) -> None:
    params, photos = context.params, Photos(context.root, context.params, context.progress)
    wanted = [sample.photo for sample in context.share(context.dataset(context.role).samples)]

    def describe(images: Sequence[Image]) -> list[Arrays]:
        return [{"scene": pack_json(astuple(scene))} for scene in photos.models.captioner(images)]

    job = Job(photos.cache.shelf("scenes", params.caption, params.precision), describe)
    photos.fill("caption", [job], wanted)
    if context.shard:
        return
    scenes = {}
    for photo in wanted:
        label, caption, names = json.loads(photos.result(job, photo)["scene"].tobytes())
        scenes[photo.sha] = Scene(label, caption, tuple(names))
    if failed := sum(scene == Scene() for scene in scenes.values()):
        context.progress.note(f"The captioner's answer was not understood for {failed} of {len(scenes)} photos.")
    write_scenes(context.out / "scenes.parquet", scenes)
