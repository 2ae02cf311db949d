"""Score a file of predictions against a COCO or LVIS file, with no workspace."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, cast
from unicodedata import normalize

import msgspec
import numpy as np

from owd_core.data.boxes import rotated
from owd_core.data.conventions import convention_fault
from owd_core.data.formats.coco import CocoCategory, CocoImage, Id, rotation_of
from owd_core.data.records import Category
from owd_core.data.text import read_json, tidy
from owd_core.data.vocabulary import respellings
from owd_core.errors import OwdError
from owd_core.evaluation.columns import UNKNOWN, GroundTruth, Indices, Predictions, Reals, id_order
from owd_core.evaluation.groups import KEY_ENDINGS, frequency_groups
from owd_core.evaluation.protocols import RECALL_CAPS, Metrics, Protocol, class_scores

ImageId = Id | float  # results lists made from arrays have ids such as 7.0
SHIFT_EVIDENCE = 2  # how many times more true boxes shifted ids must meet
log = logging.getLogger(__name__)


class CocoBox(msgspec.Struct, gc=False):
    """Stricter than the reader of `owd add`: leaving a faulty box out would change the score."""

    image_id: ImageId
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float = 1.0  # so that truth can be scored as predictions
    area: float | None = None
    iscrowd: bool | float | None = False
    file_name: str | None = None  # Ultralytics writes it, beside an id of its own making
    attributes: Any = None


class Document(msgspec.Struct):
    images: list[CocoImage]
    categories: list[CocoCategory]
    annotations: list[CocoBox]


def evaluate_files(
    truth: Path | str, predictions: Path | str, protocol: str | None = None, official: bool = False
) -> Metrics:
    """Metrics from 0 to 1 under lvis-api's keys, and None where undefined.

    The predictions are a results list in the truth's own ids, or a COCO dataset joined to it by names. With
    no `protocol`, a truth file that has LVIS's lists is scored by LVIS's rules, and any other by COCO's.
    """
    if protocol not in (None, "auto", *RECALL_CAPS):
        raise OwdError(f"There is no protocol {protocol!r}. Choose one of {', '.join(RECALL_CAPS)}.")
    document = read_json(Path(truth), Document)
    document.images.sort(key=lambda image: id_order(image.id))
    default = "lvis" if any(image.federated for image in document.images) else "coco"
    rules = cast(Protocol, default if protocol in (None, "auto") else protocol)
    known = _truth(document, Path(truth))
    scores = class_scores(known, _predictions(Path(predictions), document, Path(truth)), rules, official)
    summary = scores.summary(rules)
    by_frequency = {
        "AP" + KEY_ENDINGS[group]: scores.over(members)["AP"]
        for group, members in frequency_groups(known.categories).items()
    }
    return {key: value for key, value in summary.items() if key.startswith("AP")} | by_frequency | summary


def _path(image: CocoImage) -> tuple[str, ...]:
    name = image.file_name or (image.coco_url or "").rpartition("/")[2]
    return tuple(part for part in normalize("NFC", name).replace("\\", "/").split("/") if part not in ("", "."))


def _truth(document: Document, file: Path) -> GroundTruth:
    images, labels = _numbered(document.images, file), _labels(document, file)
    as_text = {str(number): index for number, index in images.items()}  # as `owd add` joins them
    for unlisted in {box.image_id for box in document.annotations} - images.keys():
        if str(unlisted) in as_text:
            images[unlisted] = as_text[str(unlisted)]
    boxes = [box for box in document.annotations if box.image_id in images and str(box.category_id) in labels]
    if strays := len(document.annotations) - len(boxes):
        log.warning("%s: %d boxes are of images or categories that it does not list, and are left out.", file, strays)
    image = np.array([images[box.image_id] for box in boxes], np.int64)
    label = np.array([labels[str(box.category_id)] for box in boxes], np.int64)
    exhaustive = np.zeros((len(document.images), len(labels)), bool)
    exhaustive[image, label] = True
    for row, entry in zip(exhaustive, document.images, strict=True):
        known = entry.exhaustive(np.flatnonzero(row).tolist(), labels)
        row[:] = not entry.federated
        row[list(known)] = True
    return GroundTruth(
        images=tuple(str(entry.id) for entry in document.images),
        categories=tuple(Category(str(each.name), frequency=cast(Any, each.frequency)) for each in document.categories),
        exhaustive=exhaustive,
        image=image,
        label=label,
        xywh=_columns(boxes, image, document, file)[0],
        area=np.array([box.bbox[2] * box.bbox[3] if box.area is None else box.area for box in boxes], float),
        crowd=np.array([bool(box.iscrowd) for box in boxes], bool),
    )


def _predictions(file: Path, truth: Document, truth_file: Path) -> Predictions:
    content: list[CocoBox] | Document = read_json(file, cast(Any, list[CocoBox] | Document))
    if isinstance(content, list):
        boxes, lister = content, truth_file
        images, labels = _numbered(truth.images, truth_file), _labels(truth, truth_file)
    else:
        boxes, lister = content.annotations, file
        images, labels = _join_images(content.images, truth.images, file), _join_classes(content, truth)
    image = np.array([images.get(box.image_id, UNKNOWN) for box in boxes], np.int64)
    if isinstance(content, list) and all(box.file_name for box in boxes) and all(map(_path, truth.images)):
        names = dict.fromkeys(box.file_name or "" for box in boxes)
        by_name = _join_images([CocoImage(name, name) for name in names], truth.images, file)
        image = np.array([by_name[box.file_name or ""] for box in boxes], np.int64)
    numbers = [box.category_id for box in boxes]
    in_use = {number: labels.get(str(number), UNKNOWN) for number in set(numbers)}
    label = np.fromiter(map(in_use.__getitem__, numbers), np.int64, len(numbers))
    if strays := dict.fromkeys(boxes[row].image_id for row in np.flatnonzero(image == UNKNOWN)):
        raise OwdError(
            f"{file} has detections for image ids that {lister} does not list: {_some(strays)}. "
            'Use that file\'s own ids; 7 and "7" are different ones.'
        )
    if isinstance(content, list) and UNKNOWN in label:
        _refuse_shifted_ids(boxes, image, truth, file)
    _check_classes(boxes, label, content, file, truth_file)
    return Predictions(image, label, *_columns(boxes, image, truth, file))


def _refuse_shifted_ids(boxes: list[CocoBox], image: Indices, truth: Document, file: Path) -> None:
    """One tool counts classes from 0 and another from 1: then ids one up or down meet far more true boxes."""
    boxed = {(str(box.image_id), str(box.category_id)) for box in truth.annotations}
    found = {(index, box.category_id) for index, box in zip(image.tolist(), boxes, strict=True)}
    numbered = [(str(truth.images[index].id), int(number)) for index, number in found if str(number).isdecimal()]
    met = {shift: sum((name, str(number + shift)) in boxed for name, number in numbered) for shift in (-1, 0, 1)}
    listed = {str(category.id) for category in truth.categories}
    for shift, remedy in (-1, "Subtract 1 from"), (1, "Add 1 to"):
        fits = all(str(number + shift) in listed for number in {number for _, number in numbered})
        if fits and met[shift] > SHIFT_EVIDENCE * met[0]:
            raise OwdError(f"{file} has category ids that look shifted by one from the truth's. {remedy} each.")


def _check_classes(boxes: list[CocoBox], label: Indices, content: object, file: Path, truth_file: Path) -> None:
    """A model may know more classes than the truth does. Sharing none with it is a mistake."""
    names = {each.id: each.name for each in content.categories} if isinstance(content, Document) else {}
    numbers = dict.fromkeys(boxes[row].category_id for row in np.flatnonzero(label == UNKNOWN))
    if not numbers:
        return
    fault = f"{file} has detections of classes that {truth_file} does not have: "
    fault += _some([names.get(number, number) for number in numbers])
    if (label == UNKNOWN).all():
        raise OwdError(f"{fault}, and of no other. Use the truth's category {'names' if names else 'ids'}.")
    log.warning("%s. They are not scored.", fault)


def _join_images(images: list[CocoImage], truth: list[CocoImage], file: Path) -> dict[ImageId, int]:
    """By file name, where either side may have more leading folders. Unnamed images are joined by id."""
    _numbered(images, file)
    by_id, by_base = _numbered(truth, file), defaultdict(list)
    for index, known in enumerate(truth):
        by_base[_path(known)[-1:]].append((index, _path(known)))
    joined: dict[ImageId, int] = {}
    unknown = []
    for image in images:
        path, namesake = _path(image), by_id.get(image.id)
        if namesake is not None and (not path or _path(truth[namesake]) in ((), path)):
            joined[image.id] = namesake
            continue
        alike = by_base[path[-1:]] if path else []
        fits = [index for index, other in alike if other == path]
        fits = fits or [index for index, other in alike if other[-len(path) :] == path[-len(other) :]]
        if len(fits) == 1:
            joined[image.id] = fits[0]
        else:
            unknown.append(image)
    claims = Counter(joined.values())
    unknown += [image for image in images if claims[joined.get(image.id, UNKNOWN)] > 1]
    if unknown:
        raise OwdError(
            f"{file} has images that do not match exactly one image of the truth: "
            f"{_some(['/'.join(_path(image)) or image.id for image in unknown])}. "
            "Detect on the truth's images alone, from the folder that its file names start in."
        )
    return joined


def _join_classes(predictions: Document, truth: Document) -> dict[str, int]:
    by_name = {tidy(str(each.name)): index for index, each in enumerate(truth.categories)}
    ours, theirs = ([Category(tidy(str(each.name))) for each in side.categories] for side in (predictions, truth))
    by_name |= {name: by_name[spelling] for name, spelling in respellings(ours, [theirs]).items()}
    same = {(each.id, each.name): index for index, each in enumerate(truth.categories)}
    return {
        str(each.id): same.get((each.id, each.name), by_name.get(tidy(str(each.name)), UNKNOWN))
        for each in predictions.categories
    }


def _labels(truth: Document, file: Path) -> dict[str, int]:
    return {str(number): index for number, index in _numbered(truth.categories, file).items()}


def _numbered(entries: Sequence[CocoImage | CocoCategory], file: Path) -> dict[ImageId, int]:
    numbers: dict[ImageId, int] = {entry.id: index for index, entry in enumerate(entries)}
    if repeated := dict.fromkeys(entry.id for index, entry in enumerate(entries) if numbers[entry.id] != index):
        kind = "image" if isinstance(entries[0], CocoImage) else "category"
        raise OwdError(f"{file} has the {kind} id {_some(repeated)} more than once. Give each its own.")
    return numbers


def _columns(boxes: list[CocoBox], image: Indices, truth: Document, file: Path) -> tuple[Reals, Reals]:
    """The boxes and their scores, through the checks of `owd add`."""
    xywh = np.fromiter(chain.from_iterable([box.bbox for box in boxes]), float, 4 * len(boxes)).reshape(-1, 4)
    scores = np.array([box.score for box in boxes], float)
    if (faulty := ~(np.isfinite(xywh).all(axis=1) & np.isfinite(scores))).any():
        box = boxes[faulty.argmax()]
        raise OwdError(
            f"{file} has {faulty.sum():,} boxes with a number that is not finite, first {list(box.bbox)} "
            f"with score {box.score} in image {box.image_id!r}. Remove them."
        )
    sizes = np.array([(each.width or np.nan, each.height or np.nan) for each in truth.images]).reshape(-1, 2)
    corners = np.c_[xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]
    if fault := convention_fault(corners, sizes[image], normalised=False):
        raise OwdError(f"{file} {fault}")
    for row, box in enumerate(boxes):
        if box.attributes and (degrees := rotation_of(box.attributes)):
            left, top, right, bottom = rotated(tuple(corners[row]), degrees)
            xywh[row] = left, top, right - left, bottom - top
    return xywh, scores


def _some(values: Collection[object], shown: int = 5) -> str:
    listed = ", ".join(repr(value) for value in list(values)[:shown])
    return listed + (f" and {len(values) - shown:,} more" if len(values) > shown else "")
