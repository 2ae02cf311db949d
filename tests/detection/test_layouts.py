from types import SimpleNamespace

import torch

from owd_core.detection.layouts import Layouts, layout_features
from owd_core.detection.network import Scored
from owd_core.detection.zero_shot import blend

BOX = torch.tensor([[0.0, 0, 4, 4]])


def sign(turns):
    """A mark in one corner, so that the mean feature is the same whichever way it is turned."""
    grid = 0.2 * torch.randn(4, 4, 6)
    grid[:2, :2, 0] += 2
    return SimpleNamespace(size=(4, 4), grid=grid.rot90(turns), detail=grid.rot90(turns))


def fit(turns_of, scores_of):
    torch.manual_seed(0)
    labels = torch.arange(48) % 3
    features = torch.cat([layout_features(sign(turns_of(label)), BOX) for label in labels.tolist()])
    return Layouts.fit(features, labels, torch.arange(48) // 3, torch.tensor(scores_of)[labels])


def test_classes_that_the_network_confuses_share_their_score_by_layout(tmp_path):
    fit(lambda label: label, [[0.4, 0.4, 0], [0.4, 0.4, 0], [0, 0, 0.9]]).save(tmp_path / "layouts")
    layouts = Layouts.load(tmp_path / "layouts")
    assert [classes.tolist() for classes, _ in layouts.groups] == [[0, 1]]
    rows = torch.tensor([2, 1, 0])  # a query has its own order
    scored = Scored(BOX, torch.tensor([[0.1, 0.3, 0.5]]), layouts=layouts.probabilities(sign(1), BOX, rows))
    torch.testing.assert_close(blend(scored, torch.zeros(3)).scores, torch.tensor([[0.1, 0.8, 0]]), atol=0.01, rtol=0)


def test_confused_classes_with_the_same_layout_are_left_alone():
    assert not fit(lambda label: 0, [[0.4, 0.4, 0], [0.4, 0.4, 0], [0, 0, 0.9]]).groups
