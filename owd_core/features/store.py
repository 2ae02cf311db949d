"""The feature store: a workspace's photos through the frozen models, by way of the cache."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

from PIL.Image import Image, Transpose

from owd_core.cache import Arrays, Cache, Namespace
from owd_core.data.images import open_photo
from owd_core.data.records import Photo
from owd_core.features.transforms import SCENES, Transform
from owd_core.pretrained.loading import Pretrained
from owd_core.pretrained.weights import is_endpoint
from owd_core.progress import Progress

T = TypeVar("T")
R = TypeVar("R")
CPU_BATCH, GPU_BATCH = 4, 32
DECODERS = 8


def prefetch(load: Callable[[T], R], items: Iterable[T], ahead: int, threads: int) -> Iterator[R]:
    """`map(load, items)`, working up to `ahead` items ahead in the background."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class FeatureStore:
    def __init__(self, workspace: Path, models: Pretrained, progress: Progress | None = None) -> None:
        self.workspace, self.models, self.progress = workspace, models, progress or Progress()
        self.cache = Cache(workspace)
        self.namespace = cache(self._namespace)

    def _namespace(self, transform: Transform) -> Namespace:
        return self.cache.namespace(transform.compute.__name__, transform.key(self.models.backbones))

    def image(self, photo: Photo) -> Image:
        return open_photo(self.workspace, photo)

    def get(self, transform: Transform, photo: Photo, only: str | None = None, flip: Transpose | None = None) -> Arrays:
        """A transform's result on a photo, or on its mirror image; computed if the cache lacks it."""

        def compute() -> Arrays:
            image = self.image(photo)
            return self._compute(transform, [image if flip is None else image.transpose(flip)])[0]

        name = photo.sha if flip is None else f"{photo.sha}-{flip.name}"
        return self.namespace(transform).get_or_compute(name, compute, only)

    def fill(self, task: str, transforms: Sequence[Transform], photos: Sequence[Photo]) -> set[str]:
        """Compute what the cache lacks, in batches, and return the photos for which a transform gave nothing."""
        failed: set[str] = set()
        missing = [photo for photo in photos if any(photo.sha not in self.namespace(each) for each in transforms)]
        if not missing:
            return failed
        from owd_core.pretrained.runtime import device

        remote = SCENES in transforms and is_endpoint(self.models.backbones.caption or "")
        size = GPU_BATCH if remote or device().type == "cuda" else CPU_BATCH
        images = prefetch(self.image, missing, 2 * size, DECODERS)
        batch: dict[str, Image] = {}
        for photo in self.progress.track(task, missing):
            batch[photo.sha] = next(images)
            if len(batch) == size or photo is missing[-1]:
                for transform in transforms:
                    namespace = self.namespace(transform)
                    if not namespace.full and (lacking := [sha for sha in batch if sha not in namespace]):
                        results = self._compute(transform, [batch[sha] for sha in lacking])
                        for sha, arrays in zip(lacking, results, strict=True):
                            if arrays:
                                namespace.put(sha, arrays)
                            else:
                                failed.add(sha)
                batch = {}
        return failed

    def _compute(self, transform: Transform, images: Sequence[Image]) -> list[Arrays]:
        from owd_core.pretrained.runtime import autocast

        with autocast("fp32"):  # a training step's autocast must not reach the frozen models
            return transform.compute(self.models, images)
