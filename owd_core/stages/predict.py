"""Detections on `val`: by the detector, and by each variant that the evidence table sets beside it."""

import copy
import json
from collections.abc import Callable

from owd_core.cache import Arrays, pack_json
from owd_core.data.records import Detections
from owd_core.data.tables import write_detections
from owd_core.detection.building import new_network
from owd_core.detection.label_mapping import LabelMapper
from owd_core.detection.network import ImageFeatures
from owd_core.detection.search import Searcher
from owd_core.stages.collection import Collection
from owd_core.stages.context import Context

Variant = Callable[[int, ImageFeatures], Detections]


def run(context: Context) -> None:
    val, searcher = Collection(context, "val"), Searcher(context.output_of("package"))
    val.aligner = searcher.aligner
    variants = _variants(val, searcher)
    key = context.code("predict"), context.output_of("package"), val.categories
    shelf = val.photos.cache.shelf("detections", *key)

    def packed(row: int) -> Arrays:
        sha = val.samples[row].photo.sha
        arrays = shelf.get(sha)
        if arrays is None:
            view = val.view(row)
            arrays = {
                key: array for name, find in variants.items() for key, array in _pack(name, find(row, view)).items()
            }
            shelf.put(sha, arrays)
        return arrays

    for row in context.progress.track("predict", context.share(range(len(val.samples)))):
        if not shelf.full:
            packed(row)
    if context.shard:
        return
    for name in variants:
        found = ((sample.photo.sha, _unpack(name, packed(row))) for row, sample in enumerate(val.samples))
        write_detections(context.out / f"{name}.parquet", found)
    (context.out / "metrics.json").write_text(json.dumps({"threshold": searcher.manifest.threshold}), encoding="utf-8")


def _variants(val: Collection, searcher: Searcher) -> dict[str, Variant]:
    names = [category.name for category in val.categories]
    query = searcher.query(names)
    variants: dict[str, Variant] = {"detector": lambda row, view: searcher.find(view, query, val.context(row))}
    if len(searcher.memory.known):
        variants["no_memory"] = lambda _, view: searcher.find(view, query, None)
    if searcher.params.train.pretrained and val.samples:
        untrained = copy.copy(searcher)
        untrained.network = new_network(searcher.params, searcher.aligner.v2l)
        variants["pretrained"] = lambda _, view: untrained.find(view, query, None)
    if searcher.params.predict.open_ended:
        namer = LabelMapper(val.categories, searcher.models)

        def open_ended(row: int, view: ImageFeatures) -> Detections:
            candidates = val.scenes[val.samples[row].photo.sha].names
            return namer.rename(searcher.find(view, searcher.query(candidates), val.context(row)))

        variants["open_ended"] = open_ended
    return variants


def _pack(variant: str, found: Detections) -> Arrays:
    return {f"{variant} boxes": found.boxes, f"{variant} scores": found.scores, variant: pack_json(found.labels)}


def _unpack(variant: str, arrays: Arrays) -> Detections:
    labels = json.loads(arrays[variant].tobytes())
    return Detections(arrays[f"{variant} boxes"], arrays[f"{variant} scores"], tuple(labels))
