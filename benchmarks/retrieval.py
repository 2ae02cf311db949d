"""Retrieval for 1,203 classes, against one Milvus search per image.

    python -m benchmarks.retrieval [--entries 200000]

The entries are simulated: class sizes follow Zipf's law, with at least 12 each, and 300 scenes recur. Recall is of
the 12 entries that Milvus's exact search finds. The time of `owd` includes making the prototypes.
"""

import argparse
import time
from pathlib import Path

import torch
import torch.nn.functional as F

from benchmarks.timing import seconds
from owd_core.memory.entries import Entries, make_keys
from owd_core.memory.retrieval import Shortlists
from owd_core.memory.store import open_store
from owd_core.params import Params

PARAMS = Params.load(Path(__file__).parents[1] / "params.yaml")
CLASSES, DIM, SCENES = 1203, 384, 300


def compare(count: int) -> None:
    torch.manual_seed(0)
    phrases, scenes = (F.normalize(torch.randn(n, DIM), dim=1) for n in (CLASSES, SCENES))

    def contexts(n: int) -> torch.Tensor:
        return 0.3 * F.normalize(scenes[torch.randint(SCENES, (n,))] + 0.03 * torch.randn(n, DIM), dim=1)

    drawn = torch.multinomial(1 / torch.arange(1.0, CLASSES + 1), count - 12 * CLASSES, replacement=True)
    labels = torch.cat([torch.arange(CLASSES).repeat(12), drawn])
    keys = make_keys(phrases[labels], contexts(count), PARAMS.memory).half()
    entries, queries = Entries(keys, keys, labels, torch.arange(count)), contexts(20)
    with open_store(entries, None) as store:
        kept = entries[store.shortlist(phrases, PARAMS.memory.shortlist)]
        start = time.perf_counter()
        exact = [store.search(make_keys(phrases, context, PARAMS.memory), 12) for context in queries[:2]]
        theirs = (time.perf_counter() - start) / 2
    memory = Shortlists(kept, phrases, PARAMS.memory)
    ours = seconds(lambda: [memory.recall(context, DIM) for context in queries]) / len(queries)
    shared = [
        len(set(true) & set(found)) / 12
        for context, answers in zip(queries, exact, strict=False)
        for true, found in zip(answers, kept.photos[memory.neighbours(context)[1].cpu()].tolist(), strict=True)
    ]
    print(
        f"retrieval: {ours:.4f} s an image, Milvus {theirs:.2f}, {theirs / ours:.0f}x, "
        f"recall@12 {sum(shared) / len(shared):.4f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--entries", type=int, default=200_000)
    compare(parser.parse_args().entries)


if __name__ == "__main__":
    main()
