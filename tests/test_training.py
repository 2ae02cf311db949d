import pytest
import torch

from owd_core.cache import Cache
from owd_core.progress import Progress
from owd_core.training import loop, muon


class Interrupted(Exception):
    pass


def learn(params, checkpoints, stop_at=None):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Linear(16, 16), torch.nn.Linear(16, 1))
    x, seen = torch.randn(30, 3), []

    def losses(batch):
        rows = [row for row, _ in batch]
        if len(seen) == stop_at:
            raise Interrupted
        seen.append(rows)
        return {"error": (model(torch.nn.functional.dropout(x[rows], 0.1)).float() - x[rows, :1]).square().mean()}

    progress = Progress()
    run = loop.Run("train", params.changed({"train.steps": 60, "train.learning_rate": 0.05}), progress, checkpoints)
    loop.fit(run, model, losses, loop.Rows(range(30), lambda row: None, lambda row: row % 2), from_scratch=True)
    return [weight.tolist() for weight in model.parameters()], progress.curves, seen


def test_a_resumed_run_repeats_no_saved_step_and_ends_the_same(params, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_PER_CHECKPOINT", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_TIME_SHARE", 1e9)
    checkpoints = Cache(tmp_path).namespace("checkpoint", str(tmp_path))
    weights, curves, batches = learn(params, checkpoints)
    assert curves["train/error"][-1][1] < curves["train/error"][0][1] / 3
    with pytest.raises(Interrupted):
        learn(params, checkpoints, stop_at=45)
    assert learn(params, checkpoints) == (weights, curves, batches[40:])


def test_an_epoch_repeats_no_item_and_mixes_shapes_in_one_batch_at_most(params, tmp_path):
    epoch = learn(params, Cache(tmp_path).namespace("checkpoint", str(tmp_path)))[2][:3]
    assert len({row for batch in epoch for row in batch}) == 24
    assert sum(len({row % 2 for row in batch}) > 1 for batch in epoch) <= 1


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_muon_takes_the_steps_of_torchs_own(shape):
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.ones(shape)) for _ in range(2))
    own = muon.Muon([ours], 0.1, torch.bfloat16)
    own.param_groups[0]["lr"] = 0.1
    reference = torch.optim.Muon([theirs], 0.1, 0.1, muon.MOMENTUM, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        own.step()
        reference.step()
    assert torch.allclose(ours, theirs, atol=5e-3) and ours.std() > 0.02
