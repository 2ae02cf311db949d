"""Patch features and the teacher's into the cache; proposals and scene and image embeddings into the output."""

from owd_core.cache import Arrays
from owd_core.data.records import Photo
from owd_core.features.embeddings import write_embeddings
from owd_core.features.transforms import GRIDS, TEACHER, scene_embeddings, transforms_of
from owd_core.stages.context import Context


def run(context: Context) -> None:
    store, photos = context.store, [sample.photo for sample in context.share(context.dataset(context.role).samples)]
    transforms = transforms_of(store.models) if photos else []
    store.fill("embed", transforms, photos)
    if context.shard:
        return
    scenes = context.scenes(context.role)
    versioned = {each: "image" if each is TEACHER else None for each in transforms if each is not GRIDS}

    def row(photo: Photo) -> Arrays:
        parts = (store.get(transform, photo, only) for transform, only in versioned.items())
        return {name: array for part in parts for name, array in part.items() if name != "values"}

    labels = scene_embeddings(store.models, [scenes[photo.sha] for photo in photos])
    rows = (label | row(photo) for photo, label in zip(photos, labels, strict=True))
    write_embeddings(context.out, rows)
