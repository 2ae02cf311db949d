"""A workspace's photos through the frozen models, by way of the cache."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from PIL.Image import Image, Transpose

from owd_core.cache import GRIDS, Arrays, Cache, Namespace
from owd_core.data.images import open_photo
from owd_core.data.records import Photo
from owd_core.params import Params
from owd_core.pretrained.loading import Pretrained
from owd_core.progress import Progress

if TYPE_CHECKING:
    from owd_core.pretrained.roles import Patches

CPU_BATCH, GPU_BATCH = 4, 32
BATCHES_AHEAD, DECODERS = 2, 8


class Job:
    """One kind of per-image result: where it is kept, and how it is made from a batch of images."""

    def __init__(self, shelf: Namespace, compute: Callable[[Sequence[Image]], list[Arrays]]) -> None:
        self.shelf, self.compute = shelf, compute


class Photos:
    def __init__(self, workspace: Path, params: Params, progress: Progress | None = None) -> None:
        self.workspace, self.params, self.progress = workspace, params, progress or Progress()
        self.cache, self.models = Cache(workspace), Pretrained(params)

    def image(self, photo: Photo) -> Image:
        return open_photo(self.workspace, photo)

    @cached_property
    def grids(self) -> Job:
        def compute(images: Sequence[Image]) -> list[Arrays]:
            return [{"grid": p.grid.numpy(), "detail": p.detail.numpy()} for p in self.models.patches(images)]

        return Job(self.cache.shelf(GRIDS, self.params.patches, self.params.precision), compute)

    @cached_property
    def proposals(self) -> Job:
        def compute(images: Sequence[Image]) -> list[Arrays]:
            assert self.models.proposer
            return [
                {"boxes": p.boxes.numpy(), "objectness": p.objectness.numpy()} for p in self.models.proposer(images)
            ]

        key = self.params.proposals.pretrained, self.params.proposals.keep, self.params.precision
        return Job(self.cache.shelf("proposals", key), compute)

    def patches(self, photo: Photo, flip: Transpose | None = None) -> Patches:
        import torch

        from owd_core.pretrained.roles import Patches

        job = self.grids
        if flip is not None:
            shelf = self.cache.shelf("flipped", job.shelf.folder.name, flip.name)
            job = Job(shelf, lambda images: self.grids.compute([image.transpose(flip) for image in images]))
        return Patches(**{name: torch.from_numpy(array) for name, array in self.result(job, photo).items()})

    def result(self, job: Job, photo: Photo, only: str | None = None) -> Arrays:
        """From the cache, or made again if it is not there."""
        arrays = job.shelf.get(photo.sha, only)
        if arrays is None:
            (arrays,) = job.compute([self.image(photo)])
            job.shelf.put(photo.sha, arrays)
        return arrays

    def fill(self, task: str, jobs: Sequence[Job], photos: Sequence[Photo]) -> None:
        """Compute what the cache lacks. Each photo is decoded once for all jobs, in the background."""
        missing = [photo for photo in photos if any(photo.sha not in job.shelf for job in jobs)]
        if not missing:
            return
        from owd_core.pretrained.runtime import device

        size = GPU_BATCH if device().type == "cuda" else CPU_BATCH
        images = self._decoded(missing, BATCHES_AHEAD * size)
        batch: list[tuple[Photo, Image]] = []
        for photo in self.progress.track(task, missing):
            batch.append((photo, next(images)))
            if len(batch) == size or photo is missing[-1]:
                for job in jobs:
                    lacking = [(item, image) for item, image in batch if item.sha not in job.shelf]
                    if lacking and not job.shelf.full:
                        for (item, _), arrays in zip(
                            lacking, job.compute([image for _, image in lacking]), strict=True
                        ):
                            job.shelf.put(item.sha, arrays)
                batch = []

    def _decoded(self, photos: Sequence[Photo], ahead: int) -> Iterator[Image]:
        with ThreadPoolExecutor(DECODERS) as decoders:
            pending: deque[Future[Image]] = deque()
            for photo in photos:
                pending.append(decoders.submit(self.image, photo))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
