"""`owd detect`: from files and folders to a listing, a COCO file and pictures."""

import csv
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from owd_core.data.formats.coco import write_results
from owd_core.data.images import find_images, read_image
from owd_core.data.records import Detections
from owd_core.errors import OwdError
from owd_flows.console import note, progress_bars, say


def split_names(text: str) -> list[str]:
    """Names between commas; one that holds a comma goes in double quotes."""
    names = [name.strip() for name in next(csv.reader([text], skipinitialspace=True), [])]
    if not any(names):
        raise OwdError("--classes names no class. Write them between commas, such as --classes cat,dog.")
    return list(dict.fromkeys(filter(None, names)))


def name_images(paths: Sequence[Path], skip: Path | None = None) -> dict[Path, str]:
    """Each image's name, relative to the folder given; to the folders' common one, if two names would clash.

    `skip` is where pictures are drawn: those of an earlier call are not taken for photos.
    """
    images: dict[Path, str] = {}
    for path in paths:
        if not path.exists():
            raise OwdError(f"{path} does not exist.")
        if not path.is_dir():
            images.setdefault(path.absolute(), path.name)
            continue
        drawn = skip.resolve() if skip and path.resolve() in skip.resolve().parents else None
        for file in find_images(path):
            if not (drawn and file.resolve().is_relative_to(drawn)):
                images.setdefault(file.absolute(), file.relative_to(path).as_posix())
    if not images:
        raise OwdError(f"There are no images in {', '.join(map(str, paths))}.")
    if len(set(images.values())) < len(images):
        normal = {file: Path(os.path.normpath(file)) for file in images}
        common = os.path.commonpath(list(normal.values()))
        return {file: path.relative_to(common).as_posix() for file, path in normal.items()}
    return images


def name_pictures(images: Mapping[Path, str], folder: Path) -> dict[Path, Path]:
    """Where each image is drawn. `0.png` becomes `0.png.jpg`, which keeps it apart from `0.jpg`."""
    pictures = {
        file: folder / (name if name.lower().endswith((".jpg", ".jpeg")) else f"{name}.jpg")
        for file, name in images.items()
    }
    photos = {file.resolve() for file in images}
    for picture in pictures.values():
        if picture.resolve() in photos:
            raise OwdError(f"--draw {folder} would overwrite the photo {picture}. Name another folder.")
    return pictures


def run(
    model: Path | None,
    images: Mapping[Path, str],
    classes: Sequence[str] | None,
    open_ended: bool,
    threshold: float | None,
    out: Path | None,
    pictures: Mapping[Path, Path],
) -> None:
    from owd_core.detector import Detector
    from owd_core.drawing import draw
    from owd_core.pretrained.runtime import reuse_freed_memory

    reuse_freed_memory()
    if model is None:
        note("Detecting with the pretrained models. The first use downloads them and embeds the built-in names.")
    detector = Detector.load(model) if model else Detector.pretrained()
    unreadable: set[object] = set()

    def report(image: object, error: OwdError) -> None:
        unreadable.add(image)
        note(f"Skipped: {error}", "yellow")

    results: list[tuple[str, tuple[int, int], Detections]] = []
    readable = (file for file in images if file not in unreadable)  # lazy, so it knows of each failure in time
    stream = detector.stream(list(images), classes, open_ended, threshold, on_error=report)
    with progress_bars() as bars:
        for (size, found), file in zip(bars.track(stream, len(images), description="detect"), readable, strict=True):
            results.append((images[file], size, found))
            if pictures:
                pictures[file].parent.mkdir(parents=True, exist_ok=True)
                draw(read_image(file), found).save(pictures[file], quality=92)
    if not results:
        raise OwdError("None of the images could be read.")
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_results(out, results, detector.config.categories)
    if out or pictures:
        _print_counts(results, [out, pictures and Path(os.path.commonpath(list(pictures.values())))])
    else:
        _print_boxes(results)


def _print_counts(results: Sequence[tuple[str, object, Detections]], written: Sequence[object]) -> None:
    counts = Counter(label for _, _, found in results for label in found.labels)
    commonest = ", ".join(f"{label} {count:,}" for label, count in counts.most_common(8))
    say(f"{counts.total():,} objects in {len(results):,} images" + (f": {commonest}" if counts else ""))
    for place in filter(None, written):
        say(f"Wrote {place}")


def _print_boxes(results: Sequence[tuple[str, object, Detections]]) -> None:
    for name, _, found in results:
        width = max(map(len, found.labels), default=0)
        lines = [
            f"{label:<{width}}  {score:.2f}  {[round(edge) for edge in box]}"
            for label, score, box in zip(found.labels, found.scores, found.boxes.tolist(), strict=True)
        ]
        say("\n  ".join([name, *(lines or ["nothing found"])]))
