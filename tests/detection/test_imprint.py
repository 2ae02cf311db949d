import pytest
import torch

from owd_core.alignment.v2l import V2L
from owd_core.detection.region.head import RegionHead
from owd_core.detection.region.imprint import imprints
from owd_core.detection.settings import HeadSettings
from owd_core.memory.entries import Entries


def test_a_made_up_name_comes_to_suit_its_examples_as_a_trained_name_does():
    head, axes = RegionHead(V2L(4, 4), 8, HeadSettings()).eval().requires_grad_(False), torch.eye(4)
    head.v2l.linear.weight.copy_(axes)
    head.v2l.linear.bias.zero_()
    words = torch.stack([0.8 * axes[0] + 0.6 * axes[3], axes[3], axes[2]])

    def entries(labels):
        return Entries(axes[labels], axes[labels], torch.tensor(labels), torch.tensor(labels))

    added = imprints(head, words, trained=entries([0]), examples=entries([1, 2]), unadapted=0.5)
    assert (words[1] + added[1]) @ axes[1] == pytest.approx(0.8)
    assert not added[[0, 2]].any()  # one has no examples, and the other's name suits them already
