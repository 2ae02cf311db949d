"""Class-agnostic proposals and box refinement, from the `train` boxes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from owd_core.detection.building import region_network, save_weights
from owd_core.detection.network import Classes
from owd_core.stages.collection import Collection
from owd_core.stages.context import Context
from owd_core.training.augmentation import Augmenter
from owd_core.training.dataset import TrainingSet
from owd_core.training.loop import fit


def run(context: Context) -> None:
    params, training = context.params, Collection(context)
    lessons = TrainingSet(training.dataset)
    torch.manual_seed(params.seed)
    network = region_network(params, training.aligner.v2l)
    augment, no_classes = Augmenter.load(context.output_of("align")), Classes((), torch.zeros(0, 0))

    def losses(rows: Sequence[int]) -> dict[str, Tensor]:
        return network.loss(*augment([*map(training.view, rows)], [*map(lessons.target, rows)]), no_classes)

    checkpoints = context.checkpoints(training.photos.cache, "propose", "split", "embed/training", "align")
    steps = fit(
        "propose",
        network,
        losses,
        lessons.epoch(),
        params.propose,
        params,
        context.progress,
        checkpoints,
        from_scratch=True,
        shape=lessons.shape,
    )
    network.localises.fill_(steps > 0)
    save_weights(network, context.out)
