import math

import pytest
import torch

from owd_core.alignment.aligner import Aligner
from owd_core.alignment.corpus import Corpus
from owd_core.alignment.dropout import keep_cells, rarity
from owd_core.alignment.grounding import grounding_loss, grounding_scores
from owd_core.alignment.v2l import log_probabilities
from owd_core.alignment.whitening import Whitening
from owd_core.data.records import Category

LN3 = math.log(3)


def test_grounding_attends_both_ways_and_ignores_padding():
    regions = torch.tensor([[[LN3, 0.0], [0.0, 0.0]]])
    words = torch.tensor([[[1.0, 0.0], [0.0, 1.0], [50.0, 50.0]]])
    of_words, of_regions = grounding_scores(regions, words, torch.tensor([[True, True, False]]))
    # The first word gives the first region 3/4 of its attention, and the second word matches nothing.
    assert of_words.item() == pytest.approx(0.75 * LN3 / 2)
    assert of_regions.item() == pytest.approx(0.75 * LN3 / 2)


def test_the_grounding_loss_picks_captions_and_images():
    scores = torch.tensor([[LN3, 0.0], [LN3, 0.0]])
    assert grounding_loss(scores).item() == pytest.approx((math.log(4 / 3) + math.log(4)) / 2 + math.log(2))


def test_background_is_a_zero_vector():
    assert log_probabilities(torch.tensor([LN3, math.log(4)])).exp().tolist() == pytest.approx([3 / 8, 4 / 8, 1 / 8])


def test_whitening_centres_and_damps_the_strong_direction():
    grid = torch.tensor([[[3.0, 1.0], [-3.0, 1.0]], [[3.0, -1.0], [-3.0, -1.0]]]) + 7  # variances 9 and 1
    whitening = Whitening(2)
    whitening.fit([grid])
    white = whitening(grid).flatten(0, 1)
    assert white.mean(0).tolist() == pytest.approx([0, 0], abs=1e-5)
    assert white.square().mean().item() == pytest.approx(1)
    assert (white[:, 0].var() / white[:, 1].var()).item() == pytest.approx((9 / 14) / (1 / 6))


def test_a_mention_is_one_word_of_the_corpus():
    corpus = Corpus([Category("dog"), Category("hot_dog", ("frank",))])
    ids = corpus.add(["Two hot dogs on a plate.", "A frank, and the plate"])
    assert [corpus.texts[index] for index in ids] == ["hot dog", "plate"]


def test_captions_alone_teach_which_region_is_which_word():
    torch.manual_seed(0)
    looks, table = 3 * torch.eye(6, 12), torch.eye(6, 128)
    captions = [[a, b] for a in range(6) for b in range(a)]
    cells = torch.stack([looks[ids].repeat(2, 1) for ids in captions])
    aligner = Aligner(12, 128, fused=True)
    optimiser = torch.optim.Adam(aligner.parameters(), 3e-3)
    history = []
    for _ in range(120):
        history.append(aligner.caption_losses(cells, captions, table))
        optimiser.zero_grad()
        sum(history[-1].values()).backward()
        optimiser.step()
    assert (table @ aligner.v2l(looks).T).argmax(1).tolist() == list(range(6))
    for name in ("words_to_regions", "regions_to_words", "mlm", "itm"):
        assert sum(categories[name] for categories in history[-20:]) < 0.9 * sum(
            categories[name] for categories in history[:20]
        )


def test_spatial_dropout_spares_a_small_object():
    torch.manual_seed(0)
    grid = torch.eye(2)[0].repeat(20, 30, 1)
    grid[7, 11] = torch.eye(2)[1]
    draws = [keep_cells(grid, rarity(grid), 10) for _ in range(20)]
    assert [draw[:, 1].sum() for draw in draws] == [1] * 20  # an even draw would keep it once in 60
