"""Detections on `val`: by the detector, and by each variant that the evidence table sets beside it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from owd_core.cache import Arrays, pack_json
from owd_core.data.records import Category, Detections
from owd_core.data.tables import write_detections
from owd_core.detection.label_mapping import LabelMapper
from owd_core.detection.network import Network
from owd_core.detector import Detector
from owd_core.evaluation.protocols import ClassCutoffs
from owd_core.features.extractor import ImageFeatures
from owd_core.stages.context import Context
from owd_core.stages.outputs import METRICS

Variant = Callable[[ImageFeatures], Detections]


def run(context: Context) -> None:
    val, detector = context.photos("val"), Detector.load(context.output_of("package"))
    samples, open_ended = val.dataset.samples, context.params.predict.open_ended
    if unlimited := context.params.evaluate.protocol == "lvis-fixed":  # it limits each class instead of each image
        postprocessing = structs.replace(detector.config.postprocessing, max_detections=None)
        detector = replace(detector, config=structs.replace(detector.config, postprocessing=postprocessing))
    variants = _variants(detector, val.dataset.categories, open_ended)
    cache = context.cache("predict", "detections", open_ended, unlimited)
    cutoffs = {name: ClassCutoffs() for name in variants}

    def compute(row: int) -> Arrays:
        image = val.features(row, detector.extractor)
        found = {name: cutoffs[name].keep(find(image)) if unlimited else find(image) for name, find in variants.items()}
        return {key: array for name, each in found.items() for key, array in _pack(name, each).items()}

    def packed(row: int) -> Arrays:
        return cache.get_or_compute(samples[row].photo.sha, partial(compute, row))

    for row in context.progress.track("predict", context.share(range(len(samples)))):
        if not cache.full:
            packed(row)
    if context.shard:
        return
    for name in variants:
        found = ((sample.photo.sha, _unpack(name, packed(row))) for row, sample in enumerate(samples))
        write_detections(context.out / f"{name}.parquet", found)
    (context.out / METRICS).write_text(json.dumps({"threshold": detector.config.threshold}), encoding="utf-8")


def _variants(detector: Detector, categories: Sequence[Category], open_ended: bool) -> dict[str, Variant]:
    query = detector.query([category.name for category in categories])
    variants: dict[str, Variant] = {"detector": partial(detector.predict, query=query)}
    if len(detector.entries):
        variants["no_memory"] = partial(detector.predict, query=query, memory=False)
    if detector.network.pretrained and detector.aligner and categories:
        untuned = replace(detector, network=Network.build(detector.config.network, detector.aligner.v2l))
        variants["pretrained"] = partial(untuned.predict, query=query, memory=False)
    if detector.models.teaches and detector.config.backbones.proposals:
        untrained = detector.untrained()
        variants["untrained"] = partial(untrained.predict, query=untrained.query(query.names))
    if open_ended:
        mapper = LabelMapper(categories, detector.models, query.vectors.phrases[: len(categories)])
        variants["open_ended"] = lambda image: mapper.rename(detector.predict(image, None))
    return variants


def _pack(variant: str, found: Detections) -> Arrays:
    return {f"{variant} boxes": found.boxes, f"{variant} scores": found.scores, variant: pack_json(found.labels)}


def _unpack(variant: str, arrays: Arrays) -> Detections:
    labels = json.loads(arrays[variant].tobytes())
    return Detections(arrays[f"{variant} boxes"], arrays[f"{variant} scores"], tuple(labels))
