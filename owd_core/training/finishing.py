"""What a trained detector gains with no gradient step: layout classifiers, calibration, and examples."""

from collections import Counter
from dataclasses import replace

import torch
from msgspec import structs

from owd_core.boxes import iou
from owd_core.data.records import Dataset
from owd_core.detection.calibration import calibrate
from owd_core.detection.layouts import Layouts, layout_features
from owd_core.detector import Detector
from owd_core.evaluation.thresholds import MATCH_IOU
from owd_core.features.dataset import StoredFeatures
from owd_core.memory.entries import Entries
from owd_core.pretrained.runtime import upload
from owd_core.progress import Progress
from owd_core.training.dataset import TrainingSet

MAX_HELD_BACK = 1000
LAYOUT_PHOTOS, MAX_LAYOUT_PHOTOS, LAYOUT_BOXES = 40, 400, 16  # for each class, in all, and in each photo


def calibrated(detector: Detector, training: StoredFeatures, progress: Progress) -> Detector:
    """The detector with the scoring and the threshold that do best on the held-back slice."""
    samples, categories = training.dataset.samples, training.dataset.categories
    rows = [row for row, sample in enumerate(samples) if sample.held_back][:MAX_HELD_BACK]
    query = detector.query([category.name for category in categories])
    scored = (
        (samples[row], detector.score(training.features(row, detector.extractor), query))
        for row in progress.track("calibrate", rows)
    )
    any_boxed = any(sample.labels for sample in samples)
    scoring, threshold = calibrate(
        scored, lambda each, how: detector.select(each, query, [how] * 3), categories, any_boxed
    )
    return replace(detector, config=structs.replace(detector.config, scoring=scoring, threshold=threshold))


def with_layouts(detector: Detector, training: StoredFeatures, progress: Progress) -> Detector:
    """The detector with a layout classifier for each group of classes that it confuses on its own training boxes."""
    if detector.network.pretrained:  # it reads pixels, and is not trained on flips
        return detector
    labelled, query = TrainingSet(training.dataset), detector.query(detector.query.names)
    taken: Counter[str] = Counter()
    parts: list[tuple[torch.Tensor, ...]] = []
    for row in progress.track("layouts", labelled.rows):
        if any(taken[name] < LAYOUT_PHOTOS for name in labelled.samples[row].labels) and len(parts) < MAX_LAYOUT_PHOTOS:
            taken.update(set(labelled.samples[row].labels))
            image, target = training.features(row, detector.extractor), labelled.target(row)
            scored = detector.score(image, query, memory=False)
            if len(target.boxes) and len(scored.boxes):
                overlaps, nearest = iou(target.boxes[:LAYOUT_BOXES], scored.boxes).max(1)
                rows, labels = nearest[overlaps > MATCH_IOU], target.labels[:LAYOUT_BOXES][overlaps > MATCH_IOU]
                features = layout_features(image, scored.boxes[rows])
                parts.append((features, labels, torch.full_like(labels, len(parts)), scored.scores[rows].float()))
    return replace(detector, layouts=Layouts.fit(*map(torch.cat, zip(*parts, strict=True)))) if parts else detector


def with_examples(detector: Detector, examples: Entries, training: Dataset) -> Detector:
    """The detector with examples in its memory. In a class with no true box, they replace the mined entries."""
    boxed = {name for sample in training.samples if not sample.held_back for name in sample.labels}
    vectors, categories = detector.vectors, detector.config.categories
    few_shot = vectors.few_shot.cpu().clone()
    few_shot[[label for label in examples.labels.unique().tolist() if categories[label].name not in boxed]] = True
    trained = detector.entries[~few_shot[detector.entries.labels]]
    imprints = detector.network.imprints(vectors.words.cpu(), trained, examples)
    vectors = vectors._replace(imprints=upload(imprints), few_shot=upload(few_shot))
    return replace(detector, vectors=vectors, entries=Entries.join([trained, examples]))
