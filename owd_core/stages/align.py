"""V2L and the fusion encoder, from image-caption pairs and from what boxes there are."""

from collections.abc import Sequence

import torch
from PIL.Image import Transpose
from safetensors.torch import save_file
from torch import Tensor

from owd_core.alignment.aligner import Aligner
from owd_core.alignment.corpus import Corpus
from owd_core.alignment.dropout import keep_cells, rarity
from owd_core.alignment.whitening import Whitening
from owd_core.boxes import cells_per_pixel, pool
from owd_core.data.records import Photo
from owd_core.export.model_folder import ALIGNER, CLASSES
from owd_core.features.store import Photos
from owd_core.pretrained.runtime import device, upload
from owd_core.stages.collection import Collection
from owd_core.stages.context import Context
from owd_core.training.augmentation import Augmenter, reflection
from owd_core.training.dataset import TrainingSet
from owd_core.training.loop import fit

WHITENING_PHOTOS, FLIPPED_PHOTOS = 256, 16
BOXED_PER_STEP = 8
# With few words their mean is not the text model's common part, but what those words have in common.
PLAIN_WORDS = ("thing", "person", "animal", "plant", "food", "tool", "vehicle", "building", "water", "sky")


def run(context: Context) -> None:
    params, training = context.params, Collection(context)
    learners = [row for row, sample in enumerate(training.samples) if not sample.held_back]
    photos, corpus = training.photos, Corpus(training.categories)
    words = {row: corpus.add(training.captions(training.samples[row])) for row in learners}
    corpus.add(PLAIN_WORDS)
    embeddings = photos.models.words.names(corpus.texts)
    lessons = TrainingSet(training.dataset)
    boxed = lessons.epoch()

    def grid(row: int) -> Tensor:
        return torch.from_numpy(photos.result(photos.grids, training.samples[row].photo, "grid")["grid"])

    torch.manual_seed(params.seed)
    aligner = Aligner(grid(learners[0]).shape[2], embeddings.shape[1], params.align.mlm_itm).to(device())
    aligner.whitening.fit(map(grid, learners[:WHITENING_PHOTOS]))  # in order of content hash, so a fair draw
    flipped = [training.samples[row].photo for row in learners[:FLIPPED_PHOTOS]]
    _augmenter(photos, flipped, aligner.whitening).save(context.out)
    aligner.v2l.word_mean.copy_(embeddings.mean(0))
    table = aligner.v2l.words(embeddings)

    rarities = photos.cache.shelf(
        "rarity", context.code("align"), params.precision, aligner.whitening.matrix.cpu().numpy()
    )

    def cells(row: int) -> Tensor:
        features, sha = grid(row), training.samples[row].photo.sha
        arrays = rarities.get(sha)
        if arrays is None:
            arrays = {"odds": rarity(aligner.whitening(upload(features))).cpu().numpy()}
            rarities.put(sha, arrays)
        return keep_cells(features, torch.from_numpy(arrays["odds"]), params.align.cells)

    def losses(batch: Sequence[int]) -> dict[str, Tensor]:
        terms = {}
        if rows := [row for row in dict.fromkeys(batch) if words[row]]:
            terms = aligner.caption_losses(torch.stack([*map(cells, rows)]), [words[row] for row in rows], table)
        if boxed:
            regions, labels = [], []
            for row in (boxed[index] for index in torch.randint(len(boxed), (BOXED_PER_STEP,))):
                photo, target, features = (training.samples[row].photo, lessons.target(row), upload(grid(row)).float())
                boxes = target.boxes * cells_per_pixel((photo.width, photo.height), features)
                regions.append(pool(features, boxes, centred=True))
                labels.append(target.labels)
            terms["boxes"] = aligner.box_loss(torch.cat(regions), torch.cat(labels), table)
        return terms

    captioned = [row for row in learners if words[row]]
    checkpoints = context.checkpoints(photos.cache, "align", "split", "caption/training")
    fit("align", aligner, losses, captioned or boxed, params.align, params, context.progress, checkpoints)
    save_file(aligner.cpu().state_dict(), context.out / ALIGNER)
    save_file({"words": table[: len(training.categories)].cpu().contiguous()}, context.out / CLASSES)


def _augmenter(photos: Photos, some: Sequence[Photo], whitening: Whitening) -> Augmenter:
    """Fitted to what the backbone makes of a few photos that are really flipped."""
    grids, details = [], []
    for dim, flip in (1, Transpose.FLIP_LEFT_RIGHT), (0, Transpose.FLIP_TOP_BOTTOM):
        pairs = [(photos.patches(photo), photos.patches(photo, flip)) for photo in some]
        grids.append(reflection((whitening(upload(a.grid)), whitening(upload(b.grid.flip(dim)))) for a, b in pairs))
        details.append(reflection((upload(a.detail), upload(b.detail.flip(dim))) for a, b in pairs))
    return Augmenter(torch.stack(grids), torch.stack(details))
