"""The detector, from true and mined boxes, with memory prompts."""

import torch
from safetensors.torch import load_file

from owd_core.data.vocabulary import phrase
from owd_core.detection.network import Classes, Network
from owd_core.detection.settings import network_settings
from owd_core.export.model_folder import CLASSES, MEMORY, NETWORK
from owd_core.memory.entries import Entries
from owd_core.memory.retrieval import Shortlists
from owd_core.pretrained.runtime import upload
from owd_core.stages.context import Context
from owd_core.stages.outputs import FLIPS
from owd_core.training.augmentation import Augmenter
from owd_core.training.dataset import TrainingSet
from owd_core.training.detector import PriorSampler, train_network


def run(context: Context) -> None:
    params, photos, align, index = context.params, context.photos(), *map(context.output_of, ("align", "index"))
    labelled = TrainingSet(photos.dataset, context.pseudo_labels())
    phrases = tuple(phrase(category.name) for category in photos.dataset.categories)
    classes = Classes(phrases, upload(load_file(align / CLASSES)["words"]), upload(labelled.seen))
    torch.manual_seed(params.seed)
    network = Network.build(network_settings(params), context.aligner.v2l)
    network.warm_start(context.output_of("propose") / NETWORK)
    network.background_weight = params.train.background_weight

    memory = Shortlists(Entries.load(index / MEMORY), load_file(index / CLASSES)["phrases"], context.extractor.memory)
    priors = PriorSampler(memory, context.cache("train", "priors", memory.settings))
    augment = Augmenter.load(align / FLIPS, params.train.flips)
    train_network(context.run("train"), network, photos, context.extractor, labelled, classes, augment, priors)
    network.save(context.out / NETWORK)
