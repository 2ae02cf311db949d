"""From raw files to an AP: `owd` with quick settings, against fine-tuning DETR for 20 minutes.

    python -m benchmarks.race DATA WORK aquarium|bccd

The clock of `owd` runs from `init` to the end of `run`, so it covers detecting on `val` and making a version. The
peer's covers only its training.
"""

import argparse
import random
from pathlib import Path

import torch

from benchmarks.accuracy import run_row
from benchmarks.detr_peer import Peer, Settings
from benchmarks.timing import seconds
from owd_core.data.tables import read_dataset
from owd_core.evaluation.scoring import score
from owd_core.params import Params
from owd_core.pretrained import runtime
from owd_flows.workspace import Workspace
from owd_flows.workspace.versions import read_metrics

QUICK = [
    "patches.cells=500",
    "proposals.pretrained=null",
    "memory.enabled=false",
    "predict.open_ended=false",
    "align.steps=50",
    "propose.steps=0",
    "propose.epochs=0",
    "train.steps=450",
    "train.learning_rate=0.008",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("row", choices=["aquarium", "bccd"])
    parser.add_argument("--minutes", type=float, default=20)
    args = parser.parse_args()
    workspace, theirs = args.work / args.row, 60 * args.minutes
    ours = seconds(run_row, args.row, args.data, args.work, QUICK)
    reached = read_metrics(Workspace(workspace))["AP"]
    print(f"owd: AP {reached:.3f} in {ours:.0f} s, {ours / theirs:.2f} of the peer's time", flush=True)

    runtime.reuse_freed_memory()
    random.seed(0)
    torch.manual_seed(0)
    params = Params.load(Path(__file__).parents[1] / "params.yaml")
    train, val = (read_dataset(workspace / "out/ingest" / role) for role in ("train", "val"))
    peer = Peer(params.proposals.pretrained, workspace, [category.name for category in train.categories], Settings())
    steps = peer.train(train.samples, theirs)
    result = score(val, {sample.photo.sha: peer.detect(sample.photo) for sample in val.samples}, params.evaluate)
    print(f"DETR: AP {result['AP']:.3f}, AP50 {result['AP50']:.3f} in {theirs:.0f} s, {steps:,} steps")


if __name__ == "__main__":
    main()
