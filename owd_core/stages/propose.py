"""Class-agnostic proposals and box refinement, from the `train` boxes."""

import torch

from owd_core.detection.network import Classes, Network
from owd_core.detection.settings import region_settings
from owd_core.export.model_folder import NETWORK
from owd_core.stages.context import Context
from owd_core.stages.outputs import FLIPS
from owd_core.training.augmentation import Augmenter
from owd_core.training.dataset import TrainingSet
from owd_core.training.detector import train_network


def run(context: Context) -> None:
    photos, augment = context.photos(), Augmenter.load(context.output_of("align") / FLIPS, context.params.train.flips)
    torch.manual_seed(context.params.seed)
    network = Network.build(region_settings(context.params), context.aligner.v2l)
    labelled, no_classes = TrainingSet(photos.dataset), Classes((), torch.zeros(0, 0))
    train_network(context.run("propose"), network, photos, context.extractor, labelled, no_classes, augment)
    network.save(context.out / NETWORK)
