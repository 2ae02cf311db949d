"""Patch features into the cache; pretrained proposals and scene and image embeddings into the output."""

from owd_core.features.embeddings import write_embeddings
from owd_core.features.transforms import GRIDS, scene_embeddings, small_transforms
from owd_core.stages.context import Context


def run(context: Context) -> None:
    store, photos = context.store, [sample.photo for sample in context.share(context.dataset(context.role).samples)]
    versioned = small_transforms(store.models) if photos else []
    store.fill("embed", [GRIDS, *versioned], photos)
    if context.shard:
        return
    scenes = context.scenes(context.role)
    rows = (
        scene | {name: array for transform in versioned for name, array in store.get(transform, photo).items()}
        for photo, scene in zip(photos, scene_embeddings(store.models, [scenes[p.sha] for p in photos]), strict=True)
    )
    write_embeddings(context.out, rows)
