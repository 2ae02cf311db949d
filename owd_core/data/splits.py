"""Choosing a dataset's split: one rule, whether splits are folders, files, lists or keys of a YAML file."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from owd_core.errors import OwdError

KINDS = {
    "train": "train", "training": "train", "trainval": "trainval", "test": "test", "testing": "test",
    "val": "val", "valid": "val", "validation": "val", "eval": "val", "evaluation": "val", "dev": "val",
}  # fmt: skip
# Folders that tools keep images or labels in, whose names say nothing of what is inside.
CONTAINERS = frozenset(
    {"images", "image", "imgs", "img", "jpegimages", "photos", "data", "obj", "set", "split"}
    | {"labels", "label", "annotations", "annotation", "anns", "ann", "xml", "xmls", "txt", "json"}
)
CHOICES_SHOWN = 12


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())


@lru_cache(maxsize=1024)
def kind_of(name: str) -> str | None:
    """`Validation`, `val2017` and `instances_val` are all "val". In `test-dev` the first word counts."""
    return next((KINDS[word] for word in words(name) if word in KINDS), None)


def split_folder(folders: Iterable[str]) -> str | None:
    """The first folder that is named for a split: `train2017` or `obj_train_data`, but not `train_station`."""
    return next((name for name in folders if kind_of(name) and set(words(name)) <= CONTAINERS.union(KINDS)), None)


@dataclass(frozen=True)
class SplitChoice:
    dataset: Path
    role: str
    asked: str | None  # by --split

    @property
    def name(self) -> str:
        return self.asked or ("val" if self.role == "val" else "train")

    def fitting(self, splits: Collection[str]) -> list[str]:
        """The splits of this very name; failing that, those that other tools would call so."""
        name = self.name.casefold()
        kind = KINDS.get(name)
        return (
            [split for split in splits if split == self.name]
            or [split for split in splits if split.casefold() == name]
            or [split for split in splits if kind and KINDS.get(split.casefold()) == kind]
            or [
                split for split in splits if (kind_of(split) == kind if kind else split.casefold().endswith(f"_{name}"))
            ]
        )

    def among(self, splits: Collection[str]) -> str | None:
        """The split to read, or None for a dataset that has none."""
        fitting = self.fitting(splits)
        if len(fitting) == 1:
            return fitting[0]
        if not self.asked and len(splits) <= 1 and not any(map(kind_of, splits)):  # such as CVAT's `default`
            return next(iter(splits), None)
        if not splits:
            raise OwdError(f"{self.dataset} has no splits, so none is called {self.name!r}. Leave out --split.")
        choices = sorted(fitting or splits, key=lambda split: (len(split), split))[:CHOICES_SHOWN]
        fault = f"several splits like {self.name!r}" if fitting else f"no split {self.name!r}"
        raise OwdError(f"{self.dataset} has {fault}. Choose one with --split: {', '.join(choices)}.")

    def files(self, files: Collection[Path], prefix: str) -> list[Path]:
        """Of a folder's annotation files, those of the split. Where COCO has several, they start with `prefix`."""
        splits: dict[str, list[Path]] = {}
        for file in [file for file in files if file.name.startswith(prefix)] or files:
            folders = file.relative_to(self.dataset).parts[:-1]
            name = self.asked if self.asked in folders else split_folder(folders)
            stem = re.sub(r"-\d+(-of-\d+.*)?$", "", file.stem) if file.suffix == ".parquet" else file.stem
            splits.setdefault(name or stem, []).append(file)
        lone = len(splits) == 1 and not self.asked and not name
        chosen = next(iter(splits.values())) if lone else splits[self.among(splits) or ""]
        if len(chosen) > 1 and any(file.suffix != ".parquet" for file in chosen):
            names = ", ".join(str(file.relative_to(self.dataset)) for file in chosen[:CHOICES_SHOWN])
            raise OwdError(f"{self.dataset} holds {names}. Add one of them by name.")
        return chosen

    def whole(self) -> None:
        """Refuse --split for a file that is one split."""
        self.among(())
