"""What a trained detector gains with no gradient step: layout classifiers, calibration, and examples."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from statistics import median

import torch
from msgspec import structs

from owd_core.data.records import Dataset
from owd_core.detection.calibration import calibrate
from owd_core.detection.layouts import Layouts, layout_features
from owd_core.detector import Detector
from owd_core.features.dataset import StoredFeatures
from owd_core.features.teaching import embed_boxes
from owd_core.memory.entries import Entries
from owd_core.pretrained.runtime import upload
from owd_core.progress import Progress
from owd_core.training.augmentation import Augmenter
from owd_core.training.dataset import TrainingSet

Objects = tuple[int, torch.Tensor, torch.Tensor]  # a photo's row, boxes [n, 4] and labels [n]

MAX_HELD_BACK = 1000
RECOGNISED, LEAST_CHECKED_BOXES, ENOUGH_CHECKED_BOXES = 0.05, 3, 30  # the teacher's probability; boxes of a class
LAYOUT_BOXES, LAYOUT_BOXES_PER_PHOTO, MAX_LAYOUT_BOXES = 60, 8, 3000  # of each class, in each photo, and in all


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


def with_layouts(detector: Detector, training: StoredFeatures, augment: Augmenter, progress: Progress) -> Detector:
    """The detector with a layout classifier for those of its classes that are mirror images of each other."""
    if detector.network.pretrained:  # it reads pixels, and is not trained on flips
        return detector
    labelled, taken = TrainingSet(training.dataset), Counter[int]()
    parts: list[tuple[torch.Tensor, ...]] = []
    for row in progress.track("layouts", labelled.rows):
        target = labelled.target(row)
        classes = target.labels.tolist()
        wanted = [index for index, label in enumerate(classes) if taken[label] < LAYOUT_BOXES][:LAYOUT_BOXES_PER_PHOTO]
        if wanted and taken.total() < MAX_LAYOUT_BOXES:
            taken.update(classes[index] for index in wanted)
            image = training.features(row, detector.extractor)
            mirrored = [(replace(image, grid=image.grid.float(), detail=image.detail.float()), target)]
            mirrored += [augment.flipped(*mirrored[0], 0)]
            mirrored += [augment.flipped(*each, 1) for each in mirrored]
            features = torch.stack([layout_features(each, boxed.boxes[wanted]) for each, boxed in mirrored], 1)
            parts.append((features, target.labels[wanted], torch.full_like(target.labels[wanted], len(parts))))
    if not parts:
        return detector
    features, labels, photos = map(torch.cat, zip(*parts, strict=True))
    return replace(detector, layouts=Layouts.fit(features.transpose(0, 1), labels, photos))


def with_teacher_checked(detector: Detector, photos: StoredFeatures, objects: Iterable[Objects]) -> Detector:
    """The detector with no say for the teacher in the classes whose true boxes it mostly fails to recognise."""
    query = detector.query(detector.query.names)
    if not query.zero_shot:
        return detector
    seen: dict[int, list[float]] = defaultdict(list)
    for row, boxes, labels in objects:
        if any(len(seen[label]) < ENOUGH_CHECKED_BOXES for label in labels.tolist()):
            image = photos.features(row, detector.extractor)
            assert image.values
            regions = embed_boxes(detector.models.teacher, image.values(), image.size, upload(boxes))
            for label, probabilities in zip(labels.tolist(), query.zero_shot(regions), strict=True):
                seen[label].append(float(probabilities[label]))
    failed = [label for label, own in seen.items() if len(own) >= LEAST_CHECKED_BOXES and median(own) < RECOGNISED]
    unrecognised = detector.vectors.unrecognised.clone()
    unrecognised[failed] = True
    return replace(detector, vectors=detector.vectors._replace(unrecognised=unrecognised))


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
