import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from owd_core.alignment.v2l import V2L
from owd_core.boxes import iou, pool, pool_unclaimed
from owd_core.data.records import Category, Dataset, Photo, PseudoLabel, Sample
from owd_core.detection.network import Classes, Scored, Target
from owd_core.detection.postprocessing import select
from owd_core.detection.region import losses
from owd_core.detection.region.batching import Batch, BatchTargets, Inputs
from owd_core.detection.region.localiser import Dense
from owd_core.detection.region.neck import affinities
from owd_core.detection.region.network import RegionNetwork
from owd_core.detection.settings import PostProcessing, region_settings
from owd_core.features.extractor import ImageFeatures
from owd_core.memory.priors import Priors
from owd_core.memory.settings import MemorySettings
from owd_core.pretrained.roles import Proposals
from owd_core.training.augmentation import Augmenter, reflection
from owd_core.training.dataset import TrainingSet

FEATURES = torch.eye(3, 8)
CLASSES = Classes(("a", "b", "c"), FEATURES, torch.ones(3, dtype=torch.bool))


def scene(rows, columns, box, label=1):
    """One object, on a grid whose cells are 10 pixels wide."""
    grid = 3 * torch.eye(8)[7].repeat(rows, columns, 1)
    grid[box[1] : box[3], box[0] : box[2]] = 3 * FEATURES[label]
    image = ImageFeatures(
        (10 * columns, 10 * rows), None, grid, grid, Proposals.none(), 0 * FEATURES, Priors.none(grid)
    )
    return image, Target(10.0 * torch.tensor([box]), torch.tensor([label]), torch.ones(1), CLASSES.seen)


def network_for(params):
    torch.manual_seed(0)
    network = RegionNetwork(region_settings(params), V2L(8, 8))
    network.head.v2l.linear.weight.data.copy_(torch.eye(8))
    network.mark_trained()
    return network


@pytest.mark.parametrize("constrained", [True, False])
def test_an_anchor_becomes_boxes_of_its_own_that_say_only_its_class(params, constrained):
    params = params.changed({"memory.label_constraint": constrained, "memory.prompts": 1})
    network, (image, _) = network_for(params).eval(), scene(6, 8, (1, 1, 4, 4))
    prototypes = FEATURES * torch.tensor([[0], [1], [0]])
    plain, prompted = (
        network.score(v, CLASSES) for v in (image, image.with_priors(prototypes, MemorySettings.of(params)))
    )
    assert len(prompted.boxes) == len(plain.boxes) + 2  # one per scale
    assert torch.allclose(prompted.boxes[:-2], plain.boxes, atol=1e-4)
    assert (prompted.scores[-2:] > 0).tolist() == [[not constrained, True, not constrained]] * 2
    assert (prompted.scores[:-2] > 0).all()


def test_it_learns_objects_in_the_far_corner_of_wide_and_tall_images(params):
    network = network_for(params).train()
    images, targets = zip(scene(4, 16, (13, 1, 16, 4), 0), scene(16, 4, (1, 12, 4, 16), 2), strict=True)
    images = [image.with_priors(FEATURES, MemorySettings.of(params)) for image in images]
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(60):
        optimiser.zero_grad()
        sum(network.loss(images, targets, CLASSES).values()).backward()
        optimiser.step()
    for encoder in network.localiser.prompts:
        assert encoder.w_s.weight.grad.any() and encoder.w_d.weight.grad.any()
    assert network.head.v2l.linear.weight.equal(torch.eye(8))
    for image, target in zip(images, targets, strict=True):
        with torch.no_grad():
            found = select(network.eval().score(image, CLASSES), CLASSES.phrases, 0.5, PostProcessing(1), 0)
        assert found.labels == (CLASSES.phrases[target.labels[0]],)
        assert iou(torch.from_numpy(found.boxes), target.boxes) > 0.6


def test_a_batch_with_no_boxes_has_a_finite_loss(params):
    image, target = scene(5, 7, (1, 1, 3, 3))
    empty = Target(target.boxes[:0], target.labels[:0], target.weights[:0], target.exhaustive)
    network = network_for(params)
    sum(network.loss([image], [empty], CLASSES).values()).backward()
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.grad is not None)


def test_an_unlabelled_class_is_never_taught_as_background():
    truth = BatchTargets(
        torch.tensor([[[0.0, 0, 2, 2]]]), torch.tensor([[0]]), torch.ones(1, 1), torch.tensor([[True, False]])
    )
    match = losses.Match.of(torch.tensor([[[0.0, 0, 2, 2], [5, 5, 7, 7]]]), truth)
    logits = torch.zeros(1, 2, 2, requires_grad=True)
    loss = losses.class_loss(logits, match, truth, torch.ones(2, dtype=torch.bool), torch.full((1, 2), 0.2))
    assert loss.item() == pytest.approx(math.log(3) + 0.2 * math.log(2))
    loss.backward()
    assert logits.grad[0, 1].tolist() == pytest.approx([0.1, 0])

    quality = torch.zeros(1, 2, requires_grad=True)
    points, boxes = torch.tensor([[1.0, 1], [6, 6]]), torch.tensor([[[0.0, 0, 2, 2], [5, 5, 7, 7]]])
    losses.dense_losses(Dense(points, torch.zeros(2, dtype=torch.bool), torch.ones(1, 2), boxes, quality), truth)[
        "dense_quality"
    ].backward()
    assert quality.grad[0, 0] < 0 == quality.grad[0, 1]


def test_the_training_set_leaves_out_the_held_back_slice_and_crowds():
    def sample(sha, **more):
        boxes = np.array([[0, 0, 5, 5]], np.float32)
        return Sample(Photo(sha, sha, 9, 9, sha), boxes, ("cup",), exhaustive=frozenset({"cup"}), **more)

    samples = (sample("a"), sample("b", held_back=True), sample("c", crowd=(True,)))
    mined = PseudoLabel("a", "cat", (1, 1, 3, 3), 0.75, "a cat", np.zeros((1, 1), np.uint8))
    labelled = TrainingSet(Dataset(samples, (Category("cup"), Category("cat"), Category("dog"))), [mined])
    assert labelled.rows == [0, 2]
    assert labelled.seen.tolist() == [True, True, False]
    assert labelled.target(0).weights.tolist() == [1, 0.75]
    assert labelled.target(0).exhaustive.tolist() == [True, False, False]
    assert not len(labelled.target(2).boxes) and not labelled.target(2).exhaustive.any()


def test_augmented_boxes_and_anchors_stay_on_their_object(params):
    image, target = scene(8, 12, (8, 0, 12, 4))
    image = image.with_priors(FEATURES, MemorySettings.of(params.changed({"memory.prompts": 1})))
    unchanged = torch.eye(8, 9).repeat(2, 1, 1)
    for seed in range(16):
        torch.manual_seed(seed)
        (moved,), (truth,) = Augmenter(unchanged, unchanged)([image], [target])
        rows, columns, _ = moved.grid.shape
        for x, y in (truth.boxes.view(2, 2).mean(0) / torch.tensor(image.size), moved.priors.anchors[0]):
            assert moved.grid[int(y * rows), int(x * columns)].argmax() == 1


@pytest.mark.parametrize(("flips", "corners"), [("both", 4), ("horizontal", 2), ("none", 1)])
def test_only_the_chosen_flips_are_made(flips, corners):
    torch.manual_seed(0)
    (image, target), unchanged = scene(8, 12, (8, 0, 12, 4)), torch.eye(8, 9).repeat(2, 1, 1)
    _, moved = Augmenter(unchanged, unchanged, flips)([image] * 40, [target] * 40)
    assert len({tuple(each.boxes[0].tolist()) for each in moved}) == corners


def test_a_reflection_swaps_what_a_flip_swaps_and_shrinks_nothing():
    torch.manual_seed(0)
    features = torch.randn(20_000, 3)
    mirrored = features[:, [1, 0, 2]] * torch.tensor([1, 1, 0.6]) + torch.randn(20_000, 1) * torch.tensor([0, 0, 0.8])
    expected = torch.tensor([[0.0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0]])  # least squares would give 0.6 for the last 1
    assert torch.allclose(reflection([(features, mirrored)]), expected, atol=0.03)


def test_a_large_object_leaves_the_fine_points_in_it_free():
    box = torch.tensor([[[0.0, 0, 10, 10]]])
    truth = BatchTargets(box, torch.tensor([[0]]), torch.ones(1, 1), torch.tensor([[True, False]]))
    quality = torch.zeros(1, 2, requires_grad=True)
    dense = Dense(torch.full((2, 2), 5.0), torch.tensor([False, True]), torch.ones(1, 2), box.repeat(1, 2, 1), quality)
    losses.dense_losses(dense, truth)["dense_quality"].backward()
    assert quality.grad[0, 1] < 0 == quality.grad[0, 0]


def test_a_box_is_not_named_after_a_sure_smaller_one_in_it():
    grid, boxes = scene(8, 8, (2, 2, 6, 6))[0].grid, torch.tensor([[0.0, 0, 8, 8], [2, 2, 6, 6]])
    assert pool(grid, boxes, centred=True).argmax(1).tolist() == [1, 1]
    assert pool_unclaimed(grid, boxes, torch.tensor([True, False])).argmax(1).tolist() == [1, 1]
    assert pool_unclaimed(grid, boxes, torch.tensor([True, True])).argmax(1).tolist() == [7, 1]


def test_affinities_are_cosines_with_the_neighbours():
    torch.manual_seed(0)
    unit = F.normalize(torch.randn(1, 9, 9, 5), dim=-1)
    offsets = [(far * dy, far * dx) for far in (1, 2, 4) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx]
    for y, x in ((4, 4), (8, 0)):
        expected = [
            float(unit[0, y, x] @ unit[0, y + dy, x + dx]) if 0 <= y + dy < 9 and 0 <= x + dx < 9 else 0
            for dy, dx in offsets
        ]
        assert sorted(affinities(unit, (1, 2, 4))[0, y, x].tolist()) == pytest.approx(sorted(expected), abs=1e-6)


def test_padding_in_a_batch_leaves_an_images_features_as_they_are(params):
    neck, (small, _) = network_for(params).eval().localiser.neck, scene(4, 6, (1, 1, 3, 3))
    large = replace(small, grid=torch.randn(10, 8, 8), detail=torch.randn(10, 8, 8))
    assert torch.allclose(
        neck(Batch.of([Inputs.of(small), Inputs.of(large)]))[0][0, :4, :6],
        neck(Batch.of([Inputs.of(small)]))[0][0],
        atol=1e-4,
    )


@pytest.mark.parametrize(("weight", "left"), [(0.8, 1), (0.0, 0)])
def test_the_fusion_weight_decides_whose_box_stands(weight, left):
    scored = Scored(torch.tensor([[0.0, 0, 10, 6], [1, 0, 10, 9]]), torch.tensor([[0.9], [0.8]]), external=1)
    assert select(scored, ["a"], 0.5, PostProcessing(10), weight).boxes[:, 0].tolist() == [left]
