"""V2L and the fusion encoder, and the reflections that flip stored features."""

from safetensors.torch import save_file

from owd_core.export.model_folder import ALIGNER, CLASSES
from owd_core.stages.context import Context
from owd_core.stages.outputs import FLIPS
from owd_core.training.alignment import train_aligner
from owd_core.training.augmentation import Augmenter

FLIPPED_PHOTOS = 16


def run(context: Context) -> None:
    photos = context.photos()
    aligner, words = train_aligner(context.run("align"), photos, context.cache("align", "rarity"))
    aligner.save(context.out / ALIGNER)
    save_file({"words": words.cpu().contiguous()}, context.out / CLASSES)
    flipped = [sample.photo for sample in photos.dataset.samples if not sample.held_back][:FLIPPED_PHOTOS]
    Augmenter.fit(context.store, flipped, aligner.whitening).save(context.out / FLIPS)
