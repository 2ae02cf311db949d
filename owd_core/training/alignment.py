"""Training of V2L and the fusion encoder, on the teacher, on image-caption pairs and on what boxes there are."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from owd_core.alignment.aligner import Aligner
from owd_core.alignment.corpus import Corpus
from owd_core.alignment.distillation import Distillation
from owd_core.alignment.dropout import keep_cells, rarity
from owd_core.boxes import cells_per_pixel, pool
from owd_core.cache import Arrays, Namespace
from owd_core.errors import OwdError
from owd_core.features.dataset import StoredFeatures
from owd_core.features.extractor import FeatureExtractor, ImageFeatures
from owd_core.features.teaching import embed_boxes, windows
from owd_core.memory.settings import MemorySettings
from owd_core.pretrained.runtime import device, upload
from owd_core.pretrained.teacher import Teacher
from owd_core.training.dataset import TrainingSet
from owd_core.training.loop import Loaded, Rows, Run, fit

WHITENING_PHOTOS, BOXED_PER_STEP = 256, 8
DISTILLED_PHOTOS, DISTILLED_BOXES = 600, 32
# With few words their mean is not the text model's common part, but what those words have in common.
PLAIN_WORDS = ("thing", "person", "animal", "plant", "food", "tool", "vehicle", "building", "water", "sky")


def train_aligner(run: Run, photos: StoredFeatures, rarities: Namespace) -> tuple[Aligner, Tensor]:
    """The trained aligner, and the word vectors [c, e] of the dataset's classes."""
    samples, settings = photos.dataset.samples, run.params.align
    learners = [row for row, sample in enumerate(samples) if not sample.held_back]
    corpus = Corpus(photos.dataset.categories)
    words = {row: corpus.add(photos.captions(samples[row])) for row in learners}
    words = corpus.keep_commonest(words, settings.max_words)
    corpus.add(PLAIN_WORDS)
    models, classes = photos.store.models, len(photos.dataset.categories)
    embeddings = models.words.names(corpus.texts)
    labelled = TrainingSet(photos.dataset)
    boxed = labelled.epoch()

    torch.manual_seed(run.params.seed)
    if not (boxed or any(words.values()) or (models.teaches and models.backbones.words is None)):
        raise OwdError(
            "Bare photos and names need a SigLIP teacher in embedder.model, and align.words null. "
            "Set those, or add boxes or captions."
        )
    aligner = Aligner(photos.grid(learners[0]).shape[2], embeddings.shape[1], settings.mlm_itm).to(device())
    aligner.whitening.fit(map(photos.grid, learners[:WHITENING_PHOTOS]))  # in order of content hash, so a fair draw
    aligner.v2l.word_mean.copy_(embeddings.mean(0))
    distillation = None
    if models.teaches and models.backbones.words is None:  # another text model's space is not the teacher's
        texts = torch.cat([upload(embeddings[:classes]), models.bank.vectors])
        aligner.v2l.word_mean.copy_(texts.mean(0))
        extractor = FeatureExtractor(models, aligner.whitening, MemorySettings.of(run.params))
        rows = run.progress.track("distil", learners[:DISTILLED_PHOTOS])
        features, taught = zip(
            *(_regions(photos.features(row, extractor), models.teacher) for row in rows), strict=True
        )
        distillation = Distillation(torch.cat(features), torch.cat(taught), texts, aligner.v2l.words(texts))
        distillation.initialise(aligner.v2l)
    table = aligner.v2l.words(embeddings)
    # A name that only ever lost to a boxed class would be pushed away from all that the teacher taught of it.
    competing = upload(torch.nonzero(labelled.seen)[:, 0] if distillation else torch.arange(len(table)))
    places = torch.searchsorted(competing, torch.arange(classes, device=device()))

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
            terms["boxes"] = aligner.box_loss(torch.cat(regions), places[torch.cat(labels)], table[competing])
        if distillation:
            terms["distillation"] = settings.distillation * distillation.loss(aligner.v2l)
        return terms

    epoch = [row for row in learners if words[row]] or boxed or learners * bool(distillation)
    fit(run, aligner, losses, Rows(epoch, partial(photos.read, only="grid")))
    return aligner, table[:classes]


def _regions(image: ImageFeatures, teacher: Teacher) -> tuple[Tensor, Tensor]:
    """The patch features and the teacher's embeddings of an image's best proposals, and of some windows."""
    assert image.values
    boxes, spare = image.proposals.boxes[: DISTILLED_BOXES * 3 // 4], windows(*image.size, image.grid.device)
    boxes = torch.cat([boxes, spare[torch.randperm(len(spare))[: DISTILLED_BOXES - len(boxes)]]])
    features = pool(image.grid.float(), boxes * cells_per_pixel(image.size, image.grid), centred=True)
    return features, embed_boxes(teacher, image.values(), image.size, boxes)
