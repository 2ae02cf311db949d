import shutil

import pytest

from owd_core.code import PACKAGE, code_digest

FEATURES = ("owd_core.features.transforms", "grids")
STAGES = {
    name: (f"owd_core.stages.{name}", "run") for name in ("ingest", "caption", "embed", "mine", "train", "evaluate")
}


@pytest.mark.parametrize(
    ("file", "old", "new", "affected"),
    [
        ("pretrained/blip.py", "WINDOW = 33", "WINDOW = 34", {"mine"}),
        ("pretrained/patches.py", "len(layers) // 4", "len(layers) // 3", {"grids", "embed", "mine", "train"}),
        ("pretrained/detr.py", "475", "400", {"embed"}),
        ("pretrained/patches.py", "Name a DINOv2", "Choose a DINOv2", set()),
        ("pretrained/patches.py", "Patch features from", "Features from", set()),
        ("detection/region/neck.py", "F.relu", "F.gelu", {"mine", "train"}),
        ("training/muon.py", "MOMENTUM = 0.9", "MOMENTUM = 0.8", {"train"}),
        ("evaluation/report/page.css", "{", "{ ", {"evaluate"}),
        ("params.py", "class Promote(Section):", "class Promote(Section):\n    added: int = 1", set()),
    ],
)
def test_an_edit_changes_the_digests_of_what_can_run_it_and_no_other(tmp_path, file, old, new, affected):
    package = shutil.copytree(PACKAGE, tmp_path / "owd_core", ignore=shutil.ignore_patterns("__pycache__"))
    text = (package / file).read_text(encoding="utf-8")
    assert old in text
    (package / file).write_text(text.replace(old, new), encoding="utf-8")
    entries = {"grids": FEATURES, **STAGES}
    assert {name for name, entry in entries.items() if code_digest(*entry, package) != code_digest(*entry)} == affected
