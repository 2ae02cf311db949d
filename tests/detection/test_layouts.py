from types import SimpleNamespace

import torch

from owd_core.detection.layouts import Layouts, layout_features
from owd_core.detection.network import Scored
from owd_core.detection.zero_shot import blend

BOX = torch.tensor([[0.0, 0, 4, 4]])


def sign(corner, kind=0, flips=()):
    """A mark in one corner, so that the mean feature is the same whichever corner it is."""
    grid = 0.2 * torch.randn(4, 4, 6)
    grid[:2, 2 * corner : 2 * corner + 2, kind] += 2
    grid[..., 2 + kind] += 1
    return SimpleNamespace(size=(4, 4), grid=grid.flip(flips), detail=grid.flip(flips))


def fit(*classes):
    torch.manual_seed(0)
    labels = torch.arange(48) % 3
    features = [
        [layout_features(sign(*classes[label], flips), BOX)[0] for label in labels] for flips in ((), (1,), (0,))
    ]
    return Layouts.fit(torch.stack([*map(torch.stack, features)]), labels, torch.arange(48) // 3)


def test_classes_that_mirror_each_other_share_their_score_by_layout(tmp_path):
    fit((0, 0), (1, 0), (0, 1)).save(tmp_path / "layouts")
    layouts = Layouts.load(tmp_path / "layouts")
    assert layouts.classes.tolist() == [0, 1]
    rows = torch.tensor([2, 1, 0])  # a query has its own order
    scored = Scored(BOX, torch.tensor([[0.1, 0.3, 0.5]]), layouts=layouts.odds(sign(1), BOX, rows))
    torch.testing.assert_close(blend(scored, torch.zeros(3)).scores, torch.tensor([[0.1, 0.8, 0]]), atol=0.01, rtol=0)


def test_classes_that_look_alike_or_merely_differ_are_left_alone():
    assert fit((0, 0), (0, 0), (1, 1)) is None
