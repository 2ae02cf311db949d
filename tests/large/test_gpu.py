"""Each role at full size, in bf16, with random weights."""

import pytest
import torch
import torch.nn.functional as F

from benchmarks import random_models
from benchmarks.gpu import photos, target_of, view_of
from owd_core.detection.grounding_dino.network import GroundingDinoNetwork
from owd_core.detection.network import Classes
from owd_core.detection.settings import GroundingDinoSettings
from owd_core.pretrained import runtime
from owd_core.pretrained.blip import BlipMatcher
from owd_core.pretrained.open_clip import OpenClipEmbedder
from owd_core.pretrained.owl import OwlProposer
from owd_core.pretrained.patches import PatchEncoder
from owd_core.pretrained.teacher import Teacher

pytestmark = [
    pytest.mark.large,
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
FULL = True
LVIS = Classes(random_models.KINDS, torch.zeros(1203, 0))


def cosine(a, b):
    return F.cosine_similarity(a.flatten().float(), b.flatten().float(), dim=0).item()


def on_gpu(model):
    return all(parameter.is_cuda for parameter in model.parameters())


@pytest.fixture
def images():
    return photos(2, FULL)


@pytest.fixture(scope="module")
def network(params, tmp_path_factory):
    reference = random_models.detector(tmp_path_factory.mktemp("detector"), FULL)
    return GroundingDinoNetwork(GroundingDinoSettings(reference))


@torch.no_grad()
def test_every_query_of_the_detector_is_the_librarys(network, images):
    chunk = next(network.chunks(LVIS.phrases, range(1203)))
    pixels = network.preprocess(images[0], return_tensors="pt")["pixel_values"].to(runtime.device())
    theirs = network.model.net(pixels, chunk.ids[None])
    image, words = network.model.fuse(network.model.see(pixels), chunk.ids)

    # Rounding can reorder cells whose scores all but tie, so the first stage is compared in any order,
    first = network.model.encoder_outputs(image, words)
    best = theirs.enc_outputs_class[0].amax(1).topk(network.model.config.num_queries).values
    torch.testing.assert_close(first.logits.amax(1), best, rtol=0, atol=1e-2)
    assert torch.cdist(first.boxes, theirs.enc_outputs_coord_logits[0].sigmoid(), p=1).amin(1).max() < 1e-3

    # and the decoder starts from the library's order.
    last = network.model.decode(image, words, theirs.init_reference_points[0], words[0, :0])[-1]
    torch.testing.assert_close(last.boxes, theirs.pred_boxes[0], rtol=0, atol=1e-2)
    torch.testing.assert_close(last.logits, theirs.logits[0, :, : len(chunk.ids)], rtol=0, atol=5e-2)
    assert on_gpu(network)


def test_the_detector_learns_and_scores_1203_classes(network, images):
    views, targets = [view_of(image, 1203) for image in images], [target_of(image, 1203) for image in images]
    optimiser, losses = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], 5e-5), []
    for _ in range(4):
        torch.manual_seed(0)
        with runtime.autocast("bf16"):
            loss = sum(network.loss(views, targets, LVIS).values())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    assert all(encoder.w_s.weight.grad.any() and encoder.w_d.weight.grad.any() for encoder in network.prompts)
    with runtime.autocast("bf16"):
        scored = network.score(views[0], LVIS)
    assert scored.scores.shape == (300, 1203) and scored.scores.dtype == torch.float32
    assert scored.scores.max() > 0 and scored.boxes.isfinite().all()


def test_patches_in_bf16_are_close_to_fp32(tmp_path, images):
    reference = random_models.patches(tmp_path, FULL)
    fast, exact = (PatchEncoder(reference, 1036, precision) for precision in ("bf16", "fp32"))
    assert on_gpu(fast.model) and cosine(fast(images)[1].grid, exact(images[1:])[0].grid) > 0.99


def test_proposals_spread_over_a_wide_image_and_stay_inside(tmp_path, images):
    proposer = OwlProposer(random_models.proposer(tmp_path, FULL), "bf16", 50)
    wide = proposer([images[0], images[1].resize((400, 100))])[1]
    assert on_gpu(proposer.model) and wide.boxes.shape == (50, 4)
    assert (wide.boxes >= 0).all() and (wide.boxes <= torch.tensor([400, 100] * 2)).all()
    assert wide.boxes[:, 3].max() > 50  # left on the padded square's scale, they would all end above 25


def test_grad_cam_in_bf16_is_close_to_fp32(tmp_path, images):
    reference, caption = random_models.matcher(tmp_path, FULL), "kind1 " * 200 + "kind9"
    fast, exact = (BlipMatcher(reference, precision) for precision in ("bf16", "fp32"))
    maps = [matcher(images[0], caption, [(1200, 1205)]).maps for matcher in (fast, exact)]
    assert on_gpu(fast.model) and maps[0].shape == (1, 24, 24) and cosine(*maps) > 0.9


def test_the_embedder_does_not_depend_on_the_batch(tmp_path, picture):
    """Random weights embed everything alike, so a vector must also be nearer its twin than any other."""
    reference = random_models.embedder(tmp_path, FULL)
    embedder, teacher = OpenClipEmbedder(reference, "bf16", ["{}"]), Teacher(reference, 576, "bf16")
    assert on_gpu(teacher.model) and embedder.dim == 1152

    def regions(images):
        return teacher.regions(torch.stack([values[:4, :4].mean((0, 1)) for values, _ in teacher(images)]).cuda())

    pictures = [picture((640, 480), colour=colour) for colour in ("red", "green", "blue")]
    for embed, batch in ((embedder.images, pictures), (regions, pictures)):
        cosines = embed(batch) @ embed(batch[-1:])[0]
        assert cosines[-1] > 0.99 and cosines[-1] > cosines[:-1].max()
