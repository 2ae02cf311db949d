"""The model folder: all that a detector needs, as JSON and safetensors."""

import json
import shutil
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from owd_core.data.records import Category
from owd_core.errors import OwdError
from owd_core.params import Params
from owd_core.pretrained import weights

FORMAT = 1
MANIFEST, ALIGNER, CLASSES, MEMORY = ("model.json", "aligner.safetensors", "classes.safetensors", "memory.safetensors")
BACKBONES = "backbones"


@dataclass(frozen=True)
class Manifest:
    params: Params
    categories: tuple[Category, ...]
    threshold: float
    reliance: float  # on the pretrained proposer's boxes; both are chosen on the held-back slice

    def save(self, folder: Path) -> None:
        # What only helped to train is left out: detecting should not load it, and an address may hold a password.
        unused = ["memory.uri", "mine.matcher"]
        if self.params.train.pretrained:
            unused.append("proposals.pretrained")
        tree = {
            "format": FORMAT,
            "threshold": self.threshold,
            "reliance": self.reliance,
            "params": self.params.changed(dict.fromkeys(unused)).model_dump(mode="json"),
            "terms": [*map(astuple, self.categories)],
        }
        (folder / MANIFEST).write_text(json.dumps(tree, indent=1, ensure_ascii=False), encoding="utf-8")

    @staticmethod
    def load(folder: Path) -> "Manifest":
        try:
            tree = json.loads((folder / MANIFEST).read_bytes())
        except (OSError, ValueError) as error:
            raise OwdError(f"{folder} is not a model folder, as `owd export` writes: {error}") from error
        if tree.get("format") != FORMAT:
            raise OwdError(f"{folder} holds a model of format {tree.get('format')}, not {FORMAT}. Upgrade owd.")
        params = Params.parse(tree["params"], str(folder / MANIFEST)).with_models(
            lambda name: str(folder.resolve() / name) if name.startswith(f"{BACKBONES}/") else name
        )
        categories = tuple(Category(name, tuple(synonyms), *rest) for name, synonyms, *rest in tree["terms"])
        return Manifest(params, categories, tree["threshold"], tree["reliance"])


def export_model(model: Path, destination: Path) -> None:
    """Copy a model together with the pretrained weights that it runs, so that it loads with no network."""
    manifest = Manifest.load(model)
    shutil.copytree(model, destination, dirs_exist_ok=True, copy_function=shutil.copyfile)
    copies = {}
    for key, reference in manifest.params.models().items():
        copies[key] = f"{BACKBONES}/{key.split('.')[0]}"
        (destination / copies[key]).mkdir(parents=True, exist_ok=True)
        for file in weights.files(reference):
            shutil.copyfile(file, destination / copies[key] / file.name)
    replace(manifest, params=manifest.params.changed(copies)).save(destination)
