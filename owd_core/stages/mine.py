"""Pseudo-labels for the classes that boxes leave out, from captions and from the teacher."""

import json
from collections.abc import Callable
from functools import partial

from safetensors.torch import load_file

from owd_core.data.mentions import Mentions
from owd_core.data.records import PseudoLabel, Sample
from owd_core.data.tables import write_pseudo_labels
from owd_core.data.vocabulary import phrase
from owd_core.detection.network import Network
from owd_core.detection.settings import region_settings
from owd_core.export.model_folder import CLASSES, NETWORK
from owd_core.features.dataset import StoredFeatures
from owd_core.mining.candidates import CandidateSearch, find_mentions
from owd_core.mining.confidence import Candidates
from owd_core.mining.labelling import Labeller
from owd_core.pretrained import runtime
from owd_core.stages.context import Context
from owd_core.stages.outputs import LABELS, METRICS, UNFOUND


def run(context: Context) -> None:
    params, photos = context.params.mine, context.photos()
    samples, names = photos.dataset.samples, [category.name for category in photos.dataset.categories]
    labels: list[PseudoLabel] = []
    summary: dict[str, float | None] = dict.fromkeys(("threshold", "precision", "recall"))
    unlabelled = [sample for sample in samples if not sample.held_back and len(sample.exhaustive) < len(names)]
    if params.enabled and unlabelled:
        candidates = cached_candidates(context, photos)
        for sample in context.progress.track("mine", context.share(samples)):
            candidates(sample)
        if context.shard:
            return
        labeller = Labeller.fit(samples, names, context.aligner.v2l.linear.in_features, candidates, params)
        held_back = [sample for sample in samples if sample.held_back]
        threshold = labeller.threshold(held_back)
        thresholds = labeller.thresholds(threshold, unlabelled)
        labels = [label for sample in unlabelled for label in labeller.labels(sample, thresholds)]
        precision, recall = labeller.curve(held_back, thresholds).at(0)
        summary = {"threshold": threshold, "precision": precision, "recall": recall}
        estimate = (
            "unknown, for want of held-back boxes" if precision is None else f"{precision:.2f} on held-back boxes"
        )
        context.progress.note(f"Mined {len(labels):,} boxes at confidence {threshold:.2f}. Precision: {estimate}.")
    write_pseudo_labels(context.out / LABELS, labels)
    (context.out / METRICS).write_text(json.dumps({**summary, "labels": len(labels)}), encoding="utf-8")
    found = {label.label for label in labels}.union(*(sample.labels for sample in samples))
    (context.out / UNFOUND).write_text(json.dumps({"unfound": [name for name in names if name not in found]}), "utf-8")


def cached_candidates(context: Context, photos: StoredFeatures) -> Callable[[Sample], Candidates | None]:
    """Gives a photo's candidates. No threshold shapes them, so a new one costs no model a pass."""
    params, categories, models = context.params.mine, photos.dataset.categories, context.store.models
    network = Network.build(region_settings(context.params), context.aligner.v2l)
    network.load(context.output_of("propose") / NETWORK)
    words = load_file(context.output_of("align") / CLASSES, str(runtime.device()))["words"]
    phrases = [phrase(category.name) for category in categories]
    search = CandidateSearch(context.aligner, phrases, words, models, network.propose, params)
    settings = context.params.proposals, params.matcher, params.attention, params.unmentioned
    cache, mentions = context.cache("mine", "candidates", settings), Mentions(categories)
    rows = {sample.photo.sha: row for row, sample in enumerate(photos.dataset.samples)}

    def candidates(sample: Sample) -> Candidates | None:
        photo, captions = sample.photo, photos.captions(sample)
        if not (named := find_mentions(mentions, captions)) and not (models.teaches and params.unmentioned):
            return None
        features = partial(photos.features, rows[photo.sha], context.extractor)
        arrays = cache.get_or_compute(photo.sha, lambda: search(features(), named))
        return Candidates.of((photo.width, photo.height), named, arrays, bool(captions))

    return candidates
