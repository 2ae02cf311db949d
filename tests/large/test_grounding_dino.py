import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load, save
from torchvision.ops import box_iou
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

from benchmarks.random_models import KINDS
from owd_core.detection.grounding_dino.loss import corners, set_loss
from owd_core.detection.grounding_dino.model import QueryOutputs
from owd_core.detection.grounding_dino.network import GroundingDinoNetwork, drop_duplicates
from owd_core.detection.network import Classes, Target
from owd_core.detection.settings import network_settings
from owd_core.errors import OwdError
from owd_core.features.extractor import ImageFeatures
from owd_core.memory.priors import Priors
from owd_core.pretrained import runtime

pytestmark = pytest.mark.large
PETS = Classes(("cat", "hot dog", "kind7"), torch.zeros(3, 0))
LVIS = Classes(KINDS, torch.zeros(len(KINDS), 0))


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=runtime.device())


def view(image, anchors=(), labels=()):
    heat = tensor([1.0] * 16 * len(labels)).view(-1, 4, 4)
    priors = Priors(tensor(anchors).view(-1, 2), tensor(labels, torch.long), heat[:, 0, 0], heat)
    return ImageFeatures(image.size, lambda: image, None, None, None, None, priors)


def target(boxes, labels, exhaustive, weight=1.0):
    weights = tensor([weight] * len(labels))
    return Target(tensor(boxes).view(-1, 4), tensor(labels, torch.long), weights, tensor(exhaustive, torch.bool))


def decode(network, seen):
    return network.decode(*network.see([seen]), next(network.chunks(PETS.phrases, range(3))), seen.priors)


@pytest.fixture
def build(params, tiny):
    return lambda **changes: GroundingDinoNetwork(
        network_settings(params.changed({"train.pretrained": tiny("detector"), **changes}))
    )


@pytest.fixture
def image(picture):
    return picture((120, 80), (70, 10, 110, 50))


@pytest.fixture
def library(tiny, image):
    """The pretrained detector's own output, given the labels or not."""
    model = AutoModelForZeroShotObjectDetection.from_pretrained(tiny("detector"), use_kernels=False).to(
        runtime.device()
    )
    processor = AutoProcessor.from_pretrained(tiny("detector"))
    inputs = processor(images=image, text=[list(PETS.phrases)], return_tensors="pt").to(model.device)
    return lambda **labels: model(**inputs, **labels)


def test_without_prompts_it_is_the_pretrained_detector(build, image, library):
    ours, theirs = build().score(view(image), PETS), library()
    tokens = theirs.logits[0].sigmoid()  # [CLS] c a t . h o t d o g . kind7 . [SEP]
    expected = torch.stack([tokens[:, 1:4].mean(1), tokens[:, 5:11].mean(1), tokens[:, 12]], dim=1)
    torch.testing.assert_close(ours.scores, expected, rtol=1e-4, atol=1e-7)
    torch.testing.assert_close(ours.boxes, corners(theirs.pred_boxes[0]).clamp(0, 1) * tensor([120, 80] * 2))


def test_on_a_fully_labelled_image_the_loss_is_the_librarys(build, image, library):
    network = build()
    truth = target([[0.7, 0.4, 0.3, 0.5], [0.2, 0.2, 0.1, 0.2]], [1, 0], [True] * 3)
    theirs = library(labels=[{"boxes": truth.boxes, "class_labels": truth.labels}]).loss_dict
    decoded, chunk = decode(network, view(image)), next(network.chunks(PETS.phrases, range(3)))
    ours = set_loss(decoded.layers[-1], decoded.sources, truth, chunk, network.model.config)
    expected = {"class": 2 * theirs["loss_ce"], "l1": 5 * theirs["loss_bbox"], "giou": 2 * theirs["loss_giou"]}
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-5)


def test_prompts_leave_the_models_own_queries_unchanged(build, image):
    network = build()
    alone, joined = (decode(network, view(image)), decode(network, view(image, [(0.7, 0.4), (0.2, 0.9)], [1, 0])))
    assert len(joined.sources) == 12 + 2 * 3  # each anchor on each scale
    torch.testing.assert_close(joined.layers[-1].logits[:12], alone.layers[-1].logits)
    torch.testing.assert_close(joined.layers[-1].boxes[:12], alone.layers[-1].boxes)


@pytest.mark.parametrize("constrained", [True, False])
def test_a_prompt_detects_only_its_own_class(build, image, constrained):
    scored = build(**{"memory.label_constraint": constrained}).score(view(image, [(0.7, 0.4)], [1]), PETS)
    assert (scored.scores[12:] > 0).any(0).tolist() == [not constrained, True, not constrained]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(("sparse", "dense"), [(True, True), (True, False), (False, True)])
def test_gradients_reach_the_prompt_weights_that_are_on(build, image, precision, sparse, dense):
    network = build(**{"memory.sparse": sparse, "memory.dense": dense})
    targets = [target([[70, 10, 110, 50]], [1], [True] * 3), target([], [], [False] * 3)]
    with runtime.autocast(precision):
        terms = network.loss([view(image, [(0.7, 0.4)], [1]), view(image)], targets, PETS)
    sum(terms.values()).backward()
    for encoder in network.prompts:
        assert (bool(encoder.w_s.weight.grad.any()), bool(encoder.w_d.weight.grad.any())) == (sparse, dense)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters() if parameter.requires_grad)


def test_an_unlabelled_class_is_taught_only_on_its_boxes(build):
    network = build()
    chunk = next(network.chunks(KINDS, range(3)))  # [CLS] kind0 . kind1 . kind2 . [SEP]
    logits = tensor([[0.0] * 8] * 3).requires_grad_()
    exact, duplicate, far = [0.2, 0.2, 0.2, 0.2], [0.21, 0.2, 0.2, 0.2], [0.8, 0.8, 0.2, 0.2]
    outputs = QueryOutputs(logits, tensor([exact, duplicate, far]))

    def pushes(weight):
        truth = target([exact], [0], [False, False, True], weight)
        loss = set_loss(outputs, tensor([-1] * 3, torch.long), truth, chunk, network.model.config)
        return -torch.autograd.grad(loss["class"], logits)[0][:, [1, 3, 5]]

    assert pushes(1.0).sign().tolist() == [[1, 0, -1], [-1, 0, -1], [0, 0, -1]]
    torch.testing.assert_close(pushes(0.25), pushes(1.0) * tensor([0.25, 1, 1]))


def test_a_prompt_is_not_matched_to_a_box_of_another_class(build):
    network, box = build(), [0.2, 0.2, 0.2, 0.2]
    chunk = next(network.chunks(KINDS, range(2)))
    outputs = QueryOutputs(tensor([[0.0] * 6] * 2), tensor([box, [0.3, 0.2, 0.2, 0.2]]))
    for sources, distance in [([1, 0], 0.1), ([1, 1], 0.0)]:
        truth = target([box], [0], [True] * 2)
        loss = set_loss(outputs, tensor(sources, torch.long), truth, chunk, network.model.config)
        assert loss["l1"].item() == pytest.approx(5 * distance)


def test_only_a_prompt_and_its_duplicate_compete():
    boxes = torch.tensor([[0.0, 0, 10, 10]] * 2 + [[50.0, 50, 60, 60], [0, 0, 10, 11]])
    scores = torch.tensor([[0.9, 0.2], [0.8, 0.1], [0.3, 0.3], [0.5, 0.6]])
    expected = torch.tensor([[0.9, 0], [0.8, 0], [0.3, 0.3], [0, 0.6]])
    assert torch.equal(drop_duplicates(boxes, scores, own=3, duplicate_iou=0.7), expected)


def test_it_overfits_a_few_images_up_to_class_1203_and_stores_what_it_learnt(build, picture):
    torch.manual_seed(0)
    network = build()
    cases = [((40, 8, 60, 40), "red", 1202), ((4, 20, 30, 44), "blue", 1200)]
    views, targets = [], []
    for box, colour, label in cases:
        centre = (box[0] + box[2]) / 128, (box[1] + box[3]) / 96
        views.append(view(picture((64, 48), box, colour), [centre, centre], [1200, 1202]))
        targets.append(target([box], [label], [True] * len(KINDS)))
    optimiser = torch.optim.AdamW([p for p in network.train().parameters() if p.requires_grad], 2e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.05, total_iters=80)
    for _ in range(80):
        optimiser.zero_grad()
        sum(network.loss(views, targets, LVIS).values()).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()

    restored = build()
    assert not restored.load_state_dict(load(save(network.stored())), strict=False).unexpected_keys
    assert not any("backbone" in name for name in network.stored())
    for seen, truth in zip(views, targets, strict=True):
        scored = restored.score(seen, LVIS)
        assert torch.equal(scored.scores, network.score(seen, LVIS).scores)
        query, label = divmod(int(scored.scores.argmax()), len(KINDS))
        assert label == truth.labels.item()
        assert box_iou(scored.boxes[query][None], truth.boxes) > 0.7


def test_many_chunks_see_the_image_once_and_keep_the_best_detections(build, image):
    network, passes = build(**{"predict.max_detections": 20}), []
    network.model.net.model.backbone.conv_encoder.register_forward_hook(lambda *_: passes.append(1))
    few, everything = network.score(view(image), LVIS), build().score(view(image), LVIS)
    assert len(passes) == 1
    assert (everything.scores > 0).any(0).all()
    assert len(few.boxes) == 20 < len(everything.boxes)
    assert torch.equal(few.scores.flatten().topk(20).values, everything.scores.flatten().topk(20).values)


def test_every_class_maps_to_its_own_tokens(build):
    chunker = build().chunks
    odd = {"St. Bernard": "st bernard", "what?": "what", "...": "[UNK]"}
    phrases = [*odd, "car", "carpet", "hot dog", "dog", *(f"{kind} sign" for kind in KINDS)]
    read = []
    for chunk in chunker(phrases, range(len(phrases))):
        assert len(chunk.ids) <= 256
        assert set(chunk.ids[chunk.owners < 0].tolist()) == {101, 102, 1012}
        read += [chunker.tokenizer.decode(chunk.ids[chunk.owners == label]) for label in chunk.labels]
    assert read == [odd.get(phrase, phrase) for phrase in phrases]
    assert 102 not in chunker.spell("a [SEP] b")
    with pytest.raises(OwdError, match="Shorten"):
        chunker.spell("kind1 " * 300)


def test_no_classes_and_slivers_of_images_are_normal(build, image, picture):
    network = build()
    assert network.score(view(image), replace(PETS, phrases=())).scores.shape == (0, 0)
    scored = network.score(view(picture((400, 10))), PETS)
    assert scored.boxes.isfinite().all() and scored.boxes[:, 3].max() <= 10


def test_other_weights_or_a_lost_tokenizer_are_refused(build, tiny, tmp_path):
    with pytest.raises(OwdError, match="Name a"):
        build(**{"train.pretrained": tiny("patches")})
    shutil.copytree(tiny("detector"), tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*", "vocab*"))
    with pytest.raises(OwdError, match="tokenizer"):
        build(**{"train.pretrained": str(tmp_path / "bare")})
