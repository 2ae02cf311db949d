"""The one training loop: seeded, resumable, and data-parallel under `torchrun`."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice, repeat

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.utils.data import DataLoader, Dataset

from owd_core.cache import Arrays, Namespace
from owd_core.errors import OwdError
from owd_core.features.store import prefetch
from owd_core.params import Params, Schedule
from owd_core.pretrained import runtime
from owd_core.progress import Progress
from owd_core.training import muon

WARM_UP, MAX_NORM = 0.05, 5.0
WEIGHT_DECAY = 0.25
ADAMW_SHARE = 0.5  # of the learning rate, beside Muon
STEPS_PER_POINT = 20  # of a curve
SECONDS_PER_CHECKPOINT = 10.0
CHECKPOINT_TIME_SHARE = 0.02  # a large model is saved less often, so that saving takes no more than this
BATCHES_AHEAD = 2

Loaded = tuple[int, Arrays | None]  # a photo's row, and its features if the store had them


@dataclass(frozen=True)
class Rows(Dataset[Loaded]):
    """One epoch's photos, and how to read their stored features."""

    epoch: Sequence[int]
    read: Callable[[int], Arrays | None]
    shape: Callable[[int], int] = lambda _: 0  # photos of one shape are batched together

    def __getitem__(self, row: int) -> Loaded:
        return row, self.read(row)


@dataclass(frozen=True)
class Run:
    """One training stage: its name, which is its section of the parameters, and where it reports and resumes."""

    name: str
    params: Params
    progress: Progress
    checkpoints: Namespace


def fit(
    run: Run,
    model: nn.Module,
    losses: Callable[[Sequence[Loaded]], dict[str, Tensor]],
    rows: Rows,
    from_scratch: bool = False,
) -> int:
    """Minimise the sum of `losses(batch)`, and return the number of steps.

    A network `from_scratch` has its hidden layers trained by Muon.
    A step's batch and random numbers follow from the seed and the step alone, so a run that resumes from a
    checkpoint ends where an unbroken one would.
    """
    name, params, progress, checkpoints = run.name, run.params, run.progress, run.checkpoints
    schedule: Schedule = getattr(params, name)
    steps = max(schedule.steps, math.ceil(schedule.epochs * len(rows.epoch) / schedule.batch_size)) if rows.epoch else 0
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimisers = _optimisers(model, from_scratch, params)
    start = _restore(checkpoints, trained, optimisers, progress)
    due = 0.0
    model.train()
    with _process_group() as (rank, world):
        if world > schedule.batch_size:
            raise OwdError(f"{name}.batch_size is {schedule.batch_size}, too few for {world} processes: raise it.")
        recent: list[dict[str, Tensor]] = []
        sampler = (
            batch[rank::world] for batch in islice(_batches(rows, schedule.batch_size, params.seed), start, steps)
        )
        loader = iter(DataLoader(rows, batch_sampler=sampler, collate_fn=list))
        # A thread prefetches: worker processes would spend longer handing features over than reading them.
        batches = prefetch(next, repeat(loader, steps - start), BATCHES_AHEAD, threads=1)
        for step in progress.track(name, range(start, steps)):
            torch.manual_seed(params.seed * 1_000_003 + step * world + rank)
            with runtime.autocast(params.precision):
                terms = losses(next(batches))
            model.zero_grad()
            torch.stack(list(terms.values())).sum().backward()
            if world > 1:
                _average_gradients(trained, world)
            if not nn.utils.clip_grad_norm_(trained, MAX_NORM).isfinite():
                raise OwdError(f"{name} diverged at step {step}. Lower {name}.learning_rate.")
            for optimiser in optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = schedule.learning_rate * _rate(step, steps) * group.get("share", 1)
                optimiser.step()

            recent.append({key: value.detach() for key, value in terms.items()})
            if (steps - step - 1) % STEPS_PER_POINT == 0:  # counted from the end, so that the last point is whole
                for key in terms:
                    values = [point[key].item() for point in recent if key in point]
                    progress.metric(f"{name}/{key}", round(sum(values) / len(values), 5), step + 1)
                recent.clear()
                if rank == 0 and (began := time.monotonic()) > due:
                    _save(checkpoints, step + 1, trained, optimisers, progress)
                    cost = time.monotonic() - began
                    due = began + max(SECONDS_PER_CHECKPOINT, cost / CHECKPOINT_TIME_SHARE)
    model.eval()
    if rank == 0:
        checkpoints.clear()
    return steps


def _rate(step: int, steps: int) -> float:
    """A linear warm-up, then a linear decay to zero."""
    return min((step + 1) / max(1.0, WARM_UP * steps), (steps - step) / ((1 - WARM_UP) * steps), 1.0)


def _optimisers(model: nn.Module, from_scratch: bool, params: Params) -> list[Optimizer]:
    """AdamW and Muon. A module with a `rate_share` learns at that share of the rate."""
    shares = {p: part.rate_share for part in model.modules() if hasattr(part, "rate_share") for p in part.parameters()}
    hidden, others = [], defaultdict(list)
    for parameter in (p for p in model.parameters() if p.requires_grad):
        if from_scratch and muon.suits(parameter):
            hidden.append(parameter)
        else:
            share = shares.get(parameter, ADAMW_SHARE if from_scratch else 1.0)
            others[share, WEIGHT_DECAY * (parameter.ndim > 1)].append(parameter)
    groups = [{"params": group, "share": share, "weight_decay": decay} for (share, decay), group in others.items()]
    return [
        AdamW(groups, betas=(0.9, 0.99), fused=True),
        muon.Muon(hidden, WEIGHT_DECAY, runtime.dtype(params.precision)),
    ]


def _batches(rows: Rows, size: int, seed: int) -> Iterator[list[int]]:
    """Endless batches of rows. Each epoch is a new permutation, less the remainder that would not fill a batch."""
    per_epoch = max(1, len(rows.epoch) // size)
    for epoch in count():
        random = np.random.default_rng([seed, epoch])
        drawn = sorted(np.resize(random.permutation(rows.epoch), per_epoch * size).tolist(), key=rows.shape)
        yield from random.permutation(np.reshape(drawn, (per_epoch, size))).tolist()


@contextmanager
def _process_group() -> Iterator[tuple[int, int]]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield 0, 1
        return
    if runtime.device().type == "cuda":
        torch.cuda.set_device(runtime.device())
    dist.init_process_group("nccl" if runtime.device().type == "cuda" else "gloo")
    try:
        yield dist.get_rank(), dist.get_world_size()
    finally:
        dist.destroy_process_group()


def _average_gradients(parameters: Sequence[nn.Parameter], world: int) -> None:
    """Not by DistributedDataParallel, as which parameters a batch uses varies from one process to the next."""
    flat = torch.cat([(p.grad if p.grad is not None else torch.zeros_like(p)).flatten() for p in parameters])
    dist.all_reduce(flat)
    for parameter, part in zip(parameters, (flat / world).split([p.numel() for p in parameters]), strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))


def _state(parameter: nn.Parameter, optimisers: Sequence[Optimizer]) -> dict[str, Tensor]:
    (owner,) = (
        each for each in optimisers if any(parameter is p for group in each.param_groups for p in group["params"])
    )
    state: dict[str, Tensor] = owner.state[parameter]
    return state


def _save(
    checkpoints: Namespace,
    step: int,
    parameters: Sequence[nn.Parameter],
    optimisers: Sequence[Optimizer],
    progress: Progress,
) -> None:
    arrays = {"step": np.array([step])}
    arrays |= {f"curve {key}": np.array(points) for key, points in progress.curves.items()}
    for index, parameter in enumerate(parameters):
        for key, value in {"value": parameter, **_state(parameter, optimisers)}.items():
            arrays[f"{index} {key}"] = value.detach().cpu().numpy()
    checkpoints.put("last", arrays)


def _restore(
    checkpoints: Namespace, parameters: Sequence[nn.Parameter], optimisers: Sequence[Optimizer], progress: Progress
) -> int:
    arrays = checkpoints.get("last")
    if arrays is None:
        return 0
    step = int(arrays.pop("step")[0])
    for name, array in arrays.items():
        owner, key = name.split(" ", 1)
        if owner == "curve":
            progress.curves[key] = [(int(at), value) for at, value in array.tolist()]
            continue
        parameter, tensor = parameters[int(owner)], torch.from_numpy(array)
        if key == "value":
            parameter.data.copy_(tensor)
        elif key == "step":
            _state(parameter, optimisers)[key] = tensor.to(parameter.device)
        else:
            _state(parameter, optimisers)[key] = torch.empty_like(parameter).copy_(tensor)
    progress.note(f"Resuming from step {step}.")
    return step
