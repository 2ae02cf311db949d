"""Patch features into the cache; pretrained proposals and scene and image embeddings into the output."""

from collections.abc import Sequence

import numpy as np
from PIL.Image import Image

from owd_core.cache import Arrays
from owd_core.features.embeddings import write_embeddings
from owd_core.features.store import Job, Photos
from owd_core.stages.context import Context


def run(context: Context) -> None:
    params, photos = context.params, Photos(context.root, context.params, context.progress)
    models = photos.models
    wanted = [sample.photo for sample in context.share(context.dataset(context.role).samples)]

    def embed(images: Sequence[Image]) -> list[Arrays]:
        return [{"image": vector.half().numpy()} for vector in models.embedder.images(images)]

    jobs = [photos.proposals] if params.proposals.pretrained else []
    if wanted and models.embeds_images:
        jobs.append(Job(photos.cache.shelf("images", params.embedder, params.precision), embed))
    photos.fill("embed", [photos.grids, *jobs], wanted)
    if context.shard:
        return

    scenes = context.scenes(context.role)
    labels = sorted({scene.label for scene in scenes.values()} - {""})
    vectors: dict[str, np.ndarray] = {}
    if wanted:
        vectors = dict(zip(labels, models.embedder.texts(labels).half().numpy(), strict=True))
        vectors[""] = np.zeros(models.embedder.dim, np.float16)
    rows = (
        {"scene": vectors[scenes[photo.sha].label]}
        | {name: array for job in jobs for name, array in photos.result(job, photo).items()}
        for photo in wanted
    )
    write_embeddings(context.out, rows)
