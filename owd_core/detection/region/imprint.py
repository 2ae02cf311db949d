"""Teaching a class from a few examples, with no training.

V2L maps a class that had no true boxes only loosely onto its word, and a made-up name not at all, so trained
classes outbid it. Its word vector is therefore moved towards its examples, until they score as a trained class's
boxes do.
"""

import torch
from torch import Tensor

from owd_core.alignment.v2l import SCALE
from owd_core.detection.region.head import RegionHead
from owd_core.memory.entries import Entries
from owd_core.pretrained.runtime import upload

REGION_LENGTH = 0.66  # of a pooled region, in lengths of a whitened patch; the memory keeps only its direction
USUAL_COSINE = 0.6  # between a trained class's boxes and its word, for a memory that has none


@torch.no_grad()
def imprints(head: RegionHead, words: Tensor, trained: Entries, examples: Entries, unadapted: float) -> Tensor:
    """What to add to each word vector, [c, e]: zero for a class with no examples, or one that they already suit."""

    def centres(entries: Entries) -> tuple[Tensor, Tensor]:
        labels, places, counts = entries.labels.unique(return_inverse=True, return_counts=True)
        regions = upload(entries.values).float() * REGION_LENGTH * entries.values.shape[1] ** 0.5
        sums = words.new_zeros(len(labels), words.shape[1]).index_add(0, places, head.embed(regions, unadapted).cpu())
        return labels, sums / counts[:, None] / SCALE

    added = torch.zeros_like(words)
    if not len(examples):
        return added
    usual, common = words.new_tensor(USUAL_COSINE), torch.zeros_like(words[0])
    if len(trained):
        labels, means = centres(trained)
        usual = torch.linalg.vecdot(means, words[labels]).median()
        common = means.sum(0) / (len(means) + 1)
    labels, means = centres(examples)
    distinctive = means - common
    shortfall = (usual - torch.linalg.vecdot(means, words[labels])).clamp(min=0)
    added[labels] = (shortfall / torch.linalg.vecdot(means, distinctive).clamp(min=0.1))[:, None] * distinctive
    return added
