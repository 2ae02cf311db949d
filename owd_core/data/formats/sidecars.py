"""Datasets with a label file for each image, in YOLO's, Pascal VOC's or labelme's format, or a mix of them."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from owd_core.data.folders import find_files
from owd_core.data.formats import labelme, voc, yolo
from owd_core.data.images import is_image
from owd_core.data.listing import Entry, Listing, Locator, list_folder
from owd_core.data.records import Category
from owd_core.data.splits import CONTAINERS, SplitChoice, kind_of, split_folder
from owd_core.data.text import printable, read_lines
from owd_core.data.vocabulary import checked, merge
from owd_core.errors import OwdError

LABEL_SUFFIXES = (".txt", ".xml", ".json", ".csv")  # an image's labels are read from the first that it has


@dataclass
class Layout:
    """Where a dataset's images and label files are, and what it declares of its splits."""

    home: Path
    images: Path | None
    choice: SplitChoice
    config: yolo.Config | None

    @classmethod
    def of(cls, path: Path, images: Path | None, choice: SplitChoice) -> Self:
        if not path.is_dir():
            return cls(path.parent, images, choice, yolo.Config.read(path))
        home = path.parent if path.name.lower() in ("annotations", "labels") else path
        return cls(home, images, choice, yolo.Config.find(home))

    @cached_property
    def declared(self) -> list[Path]:
        """The folders, or lists of files, that the YOLO settings give for the split."""
        splits = self.config.splits() if self.config and self.config.file.parent == self.home else {}
        choice = self.choice
        if not self.config or not splits or (not choice.fitting(splits) and choice.fitting(self._subfolders())):
            return []
        return self.config.locate(splits[choice.among(splits) or ""], self.images)

    def _subfolders(self) -> list[str]:
        return [path.name for pattern in ("*/", "images/*/") for path in self.home.glob(pattern)]

    def places(self) -> list[Path]:
        """The folders that hold all of the dataset's files, and its settings."""
        folders = [self.images or self.home, self.home]
        for place in self.declared:
            folder = place if place.is_dir() else place.parent
            folders += [folder, yolo.label_folder(folder)]
        roots: list[Path] = []
        for folder in folders:
            within = any(folder.is_relative_to(root) and folder.resolve() == folder for root in roots)
            if folder.is_dir() and not within and folder not in roots:
                roots.append(folder)
        return [*roots, self.config.file] if self.config else roots

    @cached_property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(file for place in self.places() if place.is_dir() for file in find_files(place)))

    def is_declared(self) -> bool:
        """Whether the dataset says that its label files count, whatever other annotations lie beside them."""
        if not self.config:
            return bool(voc.find_splits(self.home))
        stems = {file.stem for file in self.files if is_image(file)}
        return any(file.suffix == ".txt" and file.stem in stems for file in self.files)

    def folders(self, file: Path) -> tuple[str, ...]:
        """The folders between the dataset's top and a file."""
        roots = (root.parts for root in (self.home, self.images) if root)
        return file.parts[next((len(root) for root in roots if file.parts[: len(root)] == root), 0) : -1]

    def split_of(self, *files: Path) -> str | None:
        """The split's folder that the first of these files to have one lies in."""
        folders = [name for file in files for name in self.folders(file)]
        return self.choice.asked if self.choice.asked in folders else split_folder(folders)

    def kinds(self, *files: Path) -> set[str]:
        """Which of train, val and test these files lie in."""
        return {kind for split in set(map(self.split_of, files)) if (kind := kind_of(split or ""))}

    def name(self, file: Path) -> str:
        """A file's path, less the leading folders that only sort it into images, labels or a split."""
        folders = list(self.folders(file))
        while folders and (folders[0].lower() in CONTAINERS or folders[0] == self.split_of(file)):
            del folders[0]
        return printable("/".join([*folders, file.name]))


def read_boxes(layout: Layout) -> Listing | None:
    """None if there is no label file."""
    listing, images = Listing(), [file for file in layout.files if is_image(file)]
    if layout.images:
        images = [file for file in images if file.is_relative_to(layout.images)]
    entries = _declared_entries(layout)
    images = list(dict.fromkeys([*images, *(entry.path for entry in entries or ())]))
    labels, strays = _pair(layout, images, [file for file in layout.files if file.suffix.lower() in LABEL_SUFFIXES])
    if layout.config and layout.config.file.suffix in yolo.SUFFIXES:
        layout.config.categories()  # refused first, as nothing else is of use without them
    if not layout.config and not any(map(_holds_boxes, [*labels.values(), *strays])):
        return None
    if entries is None:
        entries = _entries_by_folder(layout, images, labels, listing)
    kinds = layout.kinds(*(labels.get(entry.path, entry.path) for entry in entries))
    strays = [file for file in strays if not kinds or layout.kinds(file) <= kinds]
    listing.left_out.add("label file that matches no image", *map(layout.name, strays))
    if entries and not any(entry.path in labels for entry in entries) and not listing.left_out.reasons:
        raise OwdError(
            f"No image of {layout.choice.dataset} has a label file, such as {entries[0].path.stem}.txt for "
            f"{entries[0].path}. If they have no boxes, add them as `images`."
        )
    if strays and not images:
        raise OwdError(f"{layout.home} has label files, such as {strays[0].name}, and no images. Pass --images.")
    _read_labels(layout, entries, labels, bool(strays), listing)
    return listing


def _declared_entries(layout: Layout) -> list[Entry] | None:
    """The split's images, where the dataset names them in its settings or in lists."""
    if places := layout.declared or yolo.find_lists(layout.home, layout.choice):
        return [entry for place in places for entry in _list_place(place, layout)]
    if not (lists := voc.find_splits(layout.home)):
        return None
    folder = layout.images or next(filter(Path.is_dir, map(layout.home.joinpath, voc.IMAGE_FOLDERS)), layout.home)
    by_stem = {entry.name.rpartition(".")[0]: entry for entry in reversed(list_folder(folder))}
    stems = voc.read_split(lists[layout.choice.among(lists) or ""])
    return [
        by_stem.get(stem) or Locator([folder]).entry(stem if is_image(Path(stem)) else f"{stem}.jpg") for stem in stems
    ]


def _list_place(place: Path, layout: Layout) -> list[Entry]:
    if place.is_dir():
        return list_folder(place)
    if is_image(place):
        return [Entry(place, printable(place.name))]
    locator = Locator([layout.images] if layout.images else [place.parent, layout.home], any_prefix=True)
    return [locator.entry(line) for line in read_lines(place)]


def _entries_by_folder(layout: Layout, images: list[Path], labels: dict[Path, Path], listing: Listing) -> list[Entry]:
    """The split's images, where folders tell the splits apart: the image's own, or else its label file's."""
    splits: dict[str | None, list[Path]] = defaultdict(list)
    for image in images:
        splits[layout.split_of(image, labels.get(image, image))].append(image)
    chosen = layout.choice.among([name for name in splits if name])
    if chosen:
        listing.left_out.add("image in no split's folder", *map(layout.name, splits[None]))
    return [Entry(file, layout.name(file)) for file in splits[chosen]]


def _pair(layout: Layout, images: Sequence[Path], files: Iterable[Path]) -> tuple[dict[Path, Path], list[Path]]:
    """Each image's label file, which has its name and place; and the files of boxes that belong to no image."""

    def key(file: Path) -> tuple[str, ...]:
        return *(name.lower() for name in layout.folders(file) if name.lower() not in CONTAINERS), _stem(file)

    namesakes, candidates = defaultdict(list), defaultdict(list)
    for image in images:
        namesakes[key(image)].append(image)
    for file in sorted(files, key=lambda file: LABEL_SUFFIXES.index(file.suffix.lower())):
        if not (layout.config and file == layout.config.file):
            candidates[key(file)].append(file)
    labels: dict[Path, Path] = {}
    unpaired = []
    for place, found in candidates.items():
        file = next(filter(_holds_boxes, found), found[0]) if found[1:] else found[0]
        if twins := namesakes.get(place):  # several, for `a.jpg` and `a.png`
            stated = [image for image in twins if twins[1:] and image.name == _stated_name(file)]
            labels |= dict.fromkeys(stated or twins, file)
        else:
            unpaired.append(file)
    return labels, _pair_by_name(layout, [image for image in images if image not in labels], unpaired, labels)


def _pair_by_name(
    layout: Layout, images: Iterable[Path], files: Iterable[Path], labels: dict[Path, Path]
) -> list[Path]:
    """Add to `labels` the files whose name, or the name written in them, fits just one image. Gives the strays."""
    by_stem, strays = defaultdict(list), []
    for image in images:
        by_stem[_stem(image).casefold()].append(image)
    # The wanted split's files go first, as --images may hold its photos alone, under names that others have too.
    for file in sorted(files, key=lambda file: not layout.choice.fitting([layout.split_of(file) or ""])):
        boxed = _holds_boxes(file)
        named = by_stem.get(_stem(file).casefold()) or by_stem.get(_stem(Path(_stated_name(file))).casefold(), [])
        fits = [image for image in named if image not in labels and len(layout.kinds(image, file)) <= 1]
        if len(fits) == 1 and (boxed or not file.stat().st_size):
            labels[fits[0]] = file
        elif boxed:
            strays.append(file)
    return sorted(strays)


def _stem(file: Path) -> str:
    """`a` for `a.jpg`, `a.txt` and `a.jpg.txt`."""
    inner = Path(file.stem)
    return unicodedata.normalize("NFC", inner.stem if is_image(inner) and not is_image(file) else file.stem)


def _holds_boxes(file: Path) -> bool:
    recognise = {".txt": yolo.holds_boxes, ".xml": voc.holds_boxes, ".json": labelme.holds_boxes}
    return file.suffix.lower() in recognise and recognise[file.suffix.lower()](file)


def _stated_name(file: Path) -> str:
    """The name that a label file itself gives its image."""
    read = {".xml": voc.image_name, ".json": labelme.image_name}.get(file.suffix.lower())
    return read(file).replace("\\", "/").rpartition("/")[2] if read else ""


def _read_labels(
    layout: Layout, entries: list[Entry], labels: dict[Path, Path], strays: bool, listing: Listing
) -> None:
    """In YOLO's format an image with no label file is background, unless a stray file may be its own."""
    files = [labels[entry.path] for entry in entries if entry.path in labels]
    texts = [file for file in files if file.suffix.lower() == ".txt"]
    config = layout.config or (yolo.Config.find(texts[0].parent) if texts else None)
    if not config and (rows := next(filter(yolo.holds_boxes, texts), None)):
        raise OwdError(f"{rows} has YOLO rows, and nothing names their classes. List them in a classes.txt beside it.")
    names = config.categories() if config and (texts or not files) else {}
    rows_reader = yolo.RowReader(names, listing.left_out, keypoints=bool(config and "kpt_shape" in config.settings))
    for entry in entries:
        file = labels.get(entry.path)
        suffix = file.suffix.lower() if file else ""
        if file and suffix == ".txt" and names:
            rows_reader.add(file, entry)
        elif file and suffix in (".xml", ".json") and (suffix == ".xml" or labelme.holds_boxes(file)):
            (voc if suffix == ".xml" else labelme).read_objects(file, entry, listing.left_out)
        elif not names:
            listing.left_out.add("image without a label file", entry.name)
            continue
        elif file:
            listing.left_out.add("label file in an unknown format", layout.name(file))
            entry.lost.add(None)
        elif strays:
            entry.lost.add(None)
        listing.entries.append(entry)
    rows_reader.finish()
    found = sorted({box.label for entry in listing.entries for box in entry.boxes})
    listing.categories = merge(names.values(), checked([Category(name) for name in found], layout.home))
