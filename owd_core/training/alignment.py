"""Training of V2L and the fusion encoder, on image-caption pairs and on what boxes there are."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from owd_core.alignment.aligner import Aligner
from owd_core.alignment.corpus import Corpus
from owd_core.alignment.dropout import keep_cells, rarity
from owd_core.boxes import cells_per_pixel, pool
from owd_core.cache import Arrays, Namespace
from owd_core.features.dataset import StoredFeatures
from owd_core.pretrained.runtime import device, upload
from owd_core.training.dataset import TrainingSet
from owd_core.training.loop import Loaded, Rows, Run, fit

WHITENING_PHOTOS, BOXED_PER_STEP = 256, 8
# With few words their mean is not the text model's common part, but what those words have in common.
PLAIN_WORDS = ("thing", "person", "animal", "plant", "food", "tool", "vehicle", "building", "water", "sky")


def train_aligner(run: Run, photos: StoredFeatures, rarities: Namespace) -> tuple[Aligner, Tensor]:
    """The trained aligner, and the word vectors [c, e] of the dataset's classes."""
    samples, settings = photos.dataset.samples, run.params.align
    learners = [row for row, sample in enumerate(samples) if not sample.held_back]
    corpus = Corpus(photos.dataset.categories)
    words = {row: corpus.add(photos.captions(samples[row])) for row in learners}
    corpus.add(PLAIN_WORDS)
    embeddings = photos.store.models.words.names(corpus.texts)
    labelled = TrainingSet(photos.dataset)
    boxed = labelled.epoch()

    torch.manual_seed(run.params.seed)
    aligner = Aligner(photos.grid(learners[0]).shape[2], embeddings.shape[1], settings.mlm_itm).to(device())
    aligner.whitening.fit(map(photos.grid, learners[:WHITENING_PHOTOS]))  # in order of content hash, so a fair draw
    aligner.v2l.word_mean.copy_(embeddings.mean(0))
    table = aligner.v2l.words(embeddings)

    def cells(row: int, read: Arrays | None) -> Tensor:
        grid = photos.grid(row, read)
        odds = rarities.get_or_compute(
            samples[row].photo.sha, lambda: {"odds": rarity(aligner.whitening(upload(grid))).cpu().numpy()}
        )
        return keep_cells(grid, torch.from_numpy(odds["odds"]), settings.cells)

    def losses(batch: Sequence[Loaded]) -> dict[str, Tensor]:
        terms = {}
        if captioned := {row: read for row, read in batch if words[row]}:
            kept = torch.stack([cells(row, read) for row, read in captioned.items()])
            terms = aligner.caption_losses(kept, [words[row] for row in captioned], table)
        if boxed:
            regions, labels = [], []
            for row in (boxed[index] for index in torch.randint(len(boxed), (BOXED_PER_STEP,))):
                photo, target, grid = samples[row].photo, labelled.target(row), upload(photos.grid(row)).float()
                boxes = target.boxes * cells_per_pixel((photo.width, photo.height), grid)
                regions.append(pool(grid, boxes, centred=True))
                labels.append(target.labels)
            terms["boxes"] = aligner.box_loss(torch.cat(regions), torch.cat(labels), table)
        return terms

    epoch = [row for row in learners if words[row]] or boxed
    fit(run, aligner, losses, Rows(epoch, partial(photos.read, only="grid")))
    return aligner, table[: len(photos.dataset.categories)]
