"""Pseudo-labels for the classes that captions name and boxes leave out."""

import json
from collections.abc import Sequence
from functools import cached_property

import torch
from safetensors.torch import load_file
from torch import Tensor

from owd_core.cache import Arrays
from owd_core.data.mentions import Mentions
from owd_core.data.records import PseudoLabel, Sample
from owd_core.data.tables import write_pseudo_labels
from owd_core.detection.building import load_weights, region_network
from owd_core.detection.network import ImageFeatures
from owd_core.detection.region.network import RegionNetwork
from owd_core.export.model_folder import CLASSES
from owd_core.mining.candidates import Mention, choose_candidates, find_mentions, matcher_activations, own_activations
from owd_core.mining.confidence import Candidates
from owd_core.mining.labelling import Labeller
from owd_core.pretrained import runtime
from owd_core.stages.collection import Collection
from owd_core.stages.context import Context


class Miner:
    """Each photo's candidates, through the cache. No threshold shapes them, so a new one costs no model a pass."""

    def __init__(self, context: Context, training: Collection) -> None:
        self.context, self.training, self.params = context, training, context.params
        self.mentions = Mentions(training.categories)
        self.rows = {sample.photo.sha: row for row, sample in enumerate(training.samples)}
        self.words = load_file(context.output_of("align") / CLASSES, str(runtime.device()))["words"]
        params = self.params
        settings = (params.precision, params.patches, params.proposals, params.mine.matcher, params.mine.attention)
        inputs = map(context.output_of, ("split", "caption/training", "align", "propose"))
        self.shelf = training.photos.cache.shelf("candidates", context.code("mine"), settings, *inputs)

    def __call__(self, sample: Sample) -> Candidates | None:
        mentions = find_mentions(self.mentions, self.training.captions(sample))
        if not mentions:
            return None
        arrays = self.shelf.get(sample.photo.sha)
        if arrays is None:
            arrays = self._search(self.training.view(self.rows[sample.photo.sha]), mentions)
            self.shelf.put(sample.photo.sha, arrays)
        return Candidates((sample.photo.width, sample.photo.height), mentions, arrays) if arrays else None

    @cached_property
    def network(self) -> RegionNetwork:
        network = region_network(self.params, self.training.aligner.v2l)
        load_weights(network, self.context.output_of("propose"))
        return network

    @torch.no_grad()
    def _search(self, view: ImageFeatures, mentions: Sequence[Mention]) -> Arrays:
        grid, aligner, labels = view.grid.float(), self.training.aligner, [named.label for named in mentions]
        with runtime.autocast(self.params.precision):
            others = self.network.propose(view)
        if not len(view.proposals.boxes) + len(others.boxes) or _is_blank(view):
            return {}
        if matcher := self.training.photos.models.matcher:
            activations = matcher_activations(matcher, view.image, mentions)
        else:
            activations = own_activations(aligner, grid, self.words[labels], self.params.mine.attention == "fusion")

        def classify(regions: Tensor) -> Tensor:
            probabilities: Tensor = (self.words @ aligner.v2l(regions).T).softmax(0)[labels]
            return probabilities

        return choose_candidates(view.size, grid, view.proposals, others, activations, classify)


def _is_blank(view: ImageFeatures) -> bool:
    """A backbone finds patterns even in one flat colour."""
    darkest, lightest = view.image().convert("L").getextrema()
    return bool(lightest - darkest < 4)  # type: ignore[operator]


def run(context: Context) -> None:
    params, training = context.params.mine, Collection(context)
    labels: list[PseudoLabel] = []
    summary: dict[str, float | None] = dict.fromkeys(("threshold", "precision", "recall"))
    names = [category.name for category in training.categories]
    unlabelled = [sample for sample in training.samples if not sample.held_back and len(sample.exhaustive) < len(names)]
    if params.enabled and unlabelled:
        miner = Miner(context, training)
        for sample in context.progress.track("mine", context.share(training.samples)):
            if sample.photo.sha not in miner.shelf:
                miner(sample)
        if context.shard:
            return
        labeller = Labeller.fit(training.samples, names, training.aligner.v2l.linear.in_features, miner, params)
        held_back = [sample for sample in training.samples if sample.held_back]
        threshold = labeller.threshold(held_back)
        thresholds = labeller.thresholds(threshold, unlabelled)
        labels = [label for sample in unlabelled for label in labeller.labels(sample, thresholds)]
        precision, recall = labeller.curve(held_back, thresholds).at(0)
        summary = {"threshold": threshold, "precision": precision, "recall": recall}
        estimate = (
            "unknown, for want of held-back boxes" if precision is None else f"{precision:.2f} on held-back boxes"
        )
        context.progress.note(f"Mined {len(labels):,} boxes at confidence {threshold:.2f}. Precision: {estimate}.")
    write_pseudo_labels(context.out / "labels.parquet", labels)
    (context.out / "metrics.json").write_text(json.dumps({**summary, "labels": len(labels)}), encoding="utf-8")
