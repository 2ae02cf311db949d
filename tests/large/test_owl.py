import pytest
import torch
from torchvision.ops import box_iou
from transformers import Owlv2ForObjectDetection, Owlv2ImageProcessor

from benchmarks.random_models import save
from owd_core.pretrained.owl import OwlProposer

pytestmark = pytest.mark.large


@pytest.fixture(scope="module")
def red_finder(tiny, tmp_path_factory):
    """An OWLv2 wired to find red. With a zero box head, a cell's box is centred on its lower right corner."""
    model = Owlv2ForObjectDetection.from_pretrained(tiny("proposer"), use_kernels=False).requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.fill_("norm" in name and name.endswith("weight"))
    vision, head = model.owlv2.vision_model, model.objectness_head
    vision.embeddings.patch_embedding.weight[0, :2, 4:, 4:] = torch.tensor([1.0, -1.0])[:, None, None]
    vision.embeddings.position_embedding.weight[1:, 1] = 10  # for the layer norms to measure redness against
    vision.post_layernorm.bias.fill_(1)  # the class token, which multiplies every cell, becomes all ones
    for layer in (head.dense0, head.dense1, head.dense2):
        layer.weight[0, 0] = 1
    return save(tmp_path_factory.mktemp("owl"), model, Owlv2ImageProcessor.from_pretrained(tiny("proposer")))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_boxes_land_on_the_far_end_of_wide_and_tall_images(red_finder, picture, precision):
    cases = [((400, 100), (325, 25, 375, 75)), ((100, 400), (25, 325, 75, 375))]
    found = OwlProposer(red_finder, precision, keep=5)([picture(*case) for case in cases])
    for (_, box), proposals in zip(cases, found, strict=True):
        assert box_iou(proposals.boxes[:1], torch.tensor([box])) > 0.98
        assert proposals.objectness.tolist() == sorted(proposals.objectness.tolist(), reverse=True)


def test_boxes_on_the_padding_are_dropped_even_if_that_leaves_fewer_than_asked(tiny, picture):
    proposer = OwlProposer(tiny("proposer"), "fp32", keep=64)
    wide, sliver = proposer([picture((400, 100)), picture((30_000, 10))])
    assert 7 <= len(wide.boxes) <= 16  # of 64 cells, two rows show the image
    assert len(wide.objectness) == len(wide.boxes)
    assert (wide.boxes[:, 2:] <= torch.tensor([400, 100])).all()
    assert (sliver.boxes[:, 3] <= 10).all()
