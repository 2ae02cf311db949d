from dataclasses import replace

import numpy as np
import pytest
import torch

from owd_core.data.records import Photo, Sample
from owd_core.mining.candidates import Mention, choose_candidates
from owd_core.mining.confidence import PRIOR, Candidates, fit_weights
from owd_core.mining.labelling import Labeller
from owd_core.pretrained.roles import Activations, Proposals

NAMES = ("cup", "cat")
PLACES = np.array([[20 * place, 0, 20 * place + 20, 20] for place in range(4)], np.float32)


def photo(number, label, places, **more):
    """A caption names `label`, which stands at each of `places`, if anywhere. Only cups are ever boxed."""
    grid = torch.eye(3)[2].repeat(2, 8, 1)
    for place in places:
        grid[:, 2 * place : 2 * place + 2] = torch.eye(3)[label]
    found = choose_candidates(
        (80, 20),
        grid,
        Proposals(torch.from_numpy(PLACES), torch.full((4,), 0.95)),
        Proposals.none(),
        Activations(grid[None, :, :, label], torch.tensor([0.9 if places else 0.2])),
        lambda regions: regions[None, :, label].clamp(0.02, 0.98),
    )
    boxed = places if label == 0 else []
    name = f"{number:064}"
    columns = [(value,) * len(boxed) for value in ("cup", False, 100.0)]
    sample = Sample(Photo(name, name, 80, 20, name), PLACES[boxed], *columns, frozenset({"cup"}), **more)
    return sample, Candidates((80, 20), [Mention(label, f"a {NAMES[label]}", (2, 5), 1.0)], found)


@pytest.fixture
def labeller(params):
    cups = [photo(n, 0, [[0], [1, 3], []][n % 3], held_back=n >= 30) for n in range(45)]
    cats = [photo(50 + n, 1, places) for n, places in enumerate([[2], [0, 3], [], [1], [1]])]
    candidates = {sample.photo.sha: found for sample, found in cups + cats}
    samples = [sample for sample, _ in cups + cats]
    return Labeller.fit(samples, NAMES, 3, lambda sample: candidates[sample.photo.sha], params.mine), samples


def test_mining_finds_further_instances_and_abstains_where_the_object_is_not_in_view(labeller):
    labeller, samples = labeller
    threshold = labeller.thresholds(labeller.threshold(samples[30:45]), samples[45:])
    assert labeller.curve(samples[30:45], threshold).at(0) == pytest.approx((1, 1))
    found = [sorted(label.box[0] for label in labeller.labels(sample, threshold)) for sample in samples[45:48]]
    assert found == [[40], [0, 60], []]
    single = replace(labeller, params=labeller.params.model_copy(update={"further_instances": False}))
    assert len(single.labels(samples[46], threshold)) == 1


def test_a_persons_boxes_win_over_mined_ones(labeller):
    labeller, samples = labeller
    assert labeller.labels(samples[0]) == []  # cups are boxed in full there
    corrected = replace(samples[46], boxes=PLACES[:1], labels=("cup",))
    assert [label.box[0] for label in labeller.labels(corrected, {"cat": 0.3})] == [60]


def test_the_fit_recovers_the_true_odds_and_keeps_the_prior_where_it_has_no_evidence():
    signs = torch.zeros(400_000, len(PRIOR))
    signs[:, 0] = 1
    weights = fit_weights([(signs, torch.arange(400_000) % 4 > 0, torch.arange(400_000) // 100)])
    assert weights[0].sigmoid().item() == pytest.approx(0.75, abs=0.01)
    assert weights[1:].tolist() == pytest.approx(list(PRIOR.values())[1:])
