"""What a trained detector gains with no gradient step: calibration on the held-back slice, and examples."""

from dataclasses import replace

from msgspec import structs

from owd_core.data.records import Dataset
from owd_core.detection.calibration import calibrate
from owd_core.detector import Detector
from owd_core.features.dataset import StoredFeatures
from owd_core.memory.entries import Entries
from owd_core.pretrained.runtime import upload
from owd_core.progress import Progress

MAX_HELD_BACK = 1000


def calibrated(detector: Detector, training: StoredFeatures, progress: Progress) -> Detector:
    """The detector with the fusion weight and the threshold that do best on the held-back slice."""
    samples, categories, config = training.dataset.samples, training.dataset.categories, detector.config
    rows = [row for row, sample in enumerate(samples) if sample.held_back][:MAX_HELD_BACK]
    if not rows:
        return detector
    query = detector.query([category.name for category in categories])
    scored = (
        (samples[row], detector.score(training.features(row, detector.extractor), query))
        for row in progress.track("calibrate", rows)
    )
    all_boxed = len({name for sample in samples for name in sample.labels}) == len(categories)
    weight, threshold = calibrate(scored, lambda each, w: detector.select(each, query, w), categories, all_boxed)
    postprocessing = structs.replace(config.postprocessing, fusion_weight=weight)
    config = structs.replace(config, postprocessing=postprocessing, threshold=threshold or config.threshold)
    return replace(detector, config=config)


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
