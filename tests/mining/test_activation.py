import math

import pytest
import torch

from owd_core.alignment.aligner import Aligner
from owd_core.mining.activation import box_evidence
from owd_core.mining.candidates import choose_candidates, own_activations
from owd_core.pretrained.grad_cam import grad_cam
from owd_core.pretrained.roles import Proposals


def test_grad_cam_is_attention_times_the_positive_gradient():
    attention = torch.tensor([0.5, 0.3, 0.2], requires_grad=True)
    score = (attention * torch.tensor([2.0, -1.0, 0.0])).sum() + attention[2] ** 2
    assert grad_cam(attention, score).tolist() == pytest.approx([1.0, 0.0, 0.08])


def test_the_box_rule_divides_by_the_root_of_the_area():
    activation = torch.tensor([[[1.0, 1.0, 0.0], [1.0, 1.0, 0.0]]])
    boxes = torch.tensor([[0, 0, 1, 1], [0, 0, 2, 2], [0, 0, 3, 2], [1.5, 0, 3, 2]])
    assert box_evidence(activation, boxes)[0].tolist() == pytest.approx([1, 2, 4 / math.sqrt(6), 1 / math.sqrt(3)])


def identity_aligner():
    torch.manual_seed(0)
    aligner = Aligner(2, 2, fused=True).requires_grad_(False)
    aligner.v2l.linear.weight.copy_(torch.eye(2))
    aligner.v2l.linear.bias.zero_()
    return aligner


@pytest.mark.parametrize(("width", "height"), [(400, 100), (100, 400)])
def test_the_heat_map_and_the_box_line_up_in_the_far_corner(width, height):
    grid = torch.tensor([1.0, 0.0]).repeat(height // 25, width // 25, 1)
    grid[-2:, -2:] = torch.tensor([0.0, 1.0])
    activations = own_activations(identity_aligner(), grid, torch.tensor([[0.0, 1.0]]), fused=False)
    corner = [width - 50, height - 50, width, height]
    boxes = torch.tensor([[0, 0, 50, 50], [0, 0, width, height], corner, [width - 25, height - 25, width, height]])
    proposals = Proposals(boxes.float(), torch.ones(4))
    found = choose_candidates(
        (width, height), grid, Proposals.none(), proposals, activations, lambda _: torch.ones(1, 4)
    )
    assert found["boxes"][0].tolist() == corner
    assert found["heat"][0, -2:, -2:].min() == 255
    assert found["heat"].sum() == 4 * 255


def test_the_fusion_encoders_map_matches_finite_differences():
    aligner, grid, words = identity_aligner().double(), torch.randn(2, 3, 2).double(), torch.eye(2).double()
    maps = own_activations(aligner, grid, words, fused=True).maps.flatten(1)
    layer, regions = aligner.fusion.layers[0], aligner.v2l(grid.flatten(0, 1))[None]
    present = torch.ones(1, 2, dtype=torch.bool)
    base, _, attention = aligner.fusion(regions, words[None], present)
    values = layer.value(aligner.fusion.regions(regions))[0]
    expected = torch.zeros_like(maps)
    for word in range(2):
        for cell in range(6):
            read = values[cell] + layer.agreement.weight[:, 0] * regions[0, cell, word] / 4
            nudge = 1e-6 * torch.eye(2).double()[word, :, None] * read
            hook = layer.among_words.register_forward_pre_hook(lambda _, args, nudge=nudge: (args[0] + nudge,))
            slope = (aligner.fusion(regions, words[None], present)[0] - base).item() / 1e-6
            hook.remove()
            expected[word, cell] = attention[0, word, cell] * max(slope, 0)
    assert expected.max() > 0
    assert torch.allclose(maps, expected, atol=1e-6)
