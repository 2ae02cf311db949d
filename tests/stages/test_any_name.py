"""Names that no training photo has a box or a caption for, with the real default models."""

import json
import shutil
from importlib import resources

import numpy as np
import pytest
import torch
from msgspec import structs
from PIL import Image
from safetensors.torch import load_file

from owd_core import Detector, OwdError
from owd_core.data.images import open_photo
from owd_core.data.sources import Source, snapshot
from owd_core.data.tables import read_dataset, read_pseudo_labels, read_scenes
from owd_core.detection.settings import DEFAULT_SCORING, Supervision
from owd_core.params import Params
from owd_core.pretrained import open_clip
from owd_core.stages.context import Context
from owd_core.training.dataset import TrainingSet
from owd_core.training.finishing import with_teacher_checked
from owd_flows.cli import app
from tests.stages.conftest import found_share

CAT, COFFEE = (resources.files("skimage") / "data" / name for name in ("chelsea.png", "coffee.png"))


@pytest.fixture(scope="module")
def pretrained():
    return Detector.pretrained()


def test_the_pretrained_models_find_what_is_asked_for_and_nothing_else(pretrained):
    cat, coffee = pretrained.detect([CAT, COFFEE], classes=["cat", "coffee cup", "forklift"])
    assert set(cat.labels) == {"cat"} and set(coffee.labels) == {"coffee cup"}
    assert not any(found.labels for found in pretrained.detect([CAT, COFFEE], classes=["traffic cone"]))
    assert {"cat", "kitten"} & set(pretrained.detect(CAT, open_ended=True)[0].labels)
    with pytest.raises(OwdError, match="no classes of its own"):
        pretrained.detect(CAT)


def test_the_command_needs_no_workspace(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    app(["detect", str(CAT), "--classes", "dog,cat"], standalone_mode=False)
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]] == ["cat"]
    with pytest.raises(OwdError, match="not in a workspace"):
        app(["-C", "mistyped", "detect", str(CAT), "--classes", "cat"], standalone_mode=False)


def test_a_new_name_leaves_its_neighbour_in_the_competition(finished):
    detector = Detector.load(finished.root / "out/package")
    sample = next(each for each in read_dataset(finished.root / "out/ingest/val").samples if "cat" in each.labels)
    image = open_photo(finished.root, sample.photo)
    assert "cat" in detector.query(["dog"]).phrases
    assert detector.detect(image, ["cat"])[0].labels and not detector.detect(image, ["dog"])[0].labels


def test_a_model_folder_names_scenes_and_objects_with_no_text_model(finished, monkeypatch):
    monkeypatch.delattr(open_clip.OpenClipEmbedder, "texts")
    (found,) = Detector.load(finished.root / "out/package").detect(Image.open(CAT), open_ended=True, threshold=0)
    assert "cat" in found.labels


def test_scenes_come_from_the_teacher_and_keys_have_an_image_term(finished):
    scenes = read_scenes(finished.root / "out/caption/val/scenes.parquet")
    samples = read_dataset(finished.root / "out/ingest/val").samples
    assert all(scene.label for scene in scenes.values())
    assert np.mean(["cat" in scenes[each.photo.sha].names for each in samples if "cat" in each.labels]) > 0.7
    images = load_file(finished.root / "out/embed/val/00000.safetensors")["image"].float()
    torch.testing.assert_close(images.norm(dim=1), torch.ones(len(samples)), atol=0.01, rtol=0)


def test_the_teacher_has_no_say_in_a_name_that_it_does_not_recognise(finished):
    context = Context(finished.root, Params.load(finished.root / "params.yaml"), finished.root)
    detector, photos = Detector.load(finished.root / "out/package"), context.photos()
    detector.config = structs.replace(detector.config, scoring=DEFAULT_SCORING)
    labelled, cup = TrainingSet(photos.dataset), detector.query.names.index("cup")
    assert not detector.vectors.unrecognised[cup]
    detector.vectors.phrases[cup] = detector.models.name_vectors(["part 7b"])[0]
    objects = ((row, labelled.target(row).boxes, labelled.target(row).labels) for row in labelled.rows)
    checked = with_teacher_checked(detector, photos, objects)
    sample = next(each for each in context.dataset("val").samples if "cup" in each.labels)
    image = open_photo(finished.root, sample.photo)
    with_say, without = (each.detect(image, ["cup"], threshold=0)[0].scores[0] for each in (detector, checked))
    assert checked.vectors.unrecognised[cup] and without > with_say


def test_names_and_bare_photos_give_a_detector(copy, tmp_path):
    (bare := tmp_path / "bare").mkdir()
    for file in sorted(copy.root.glob("sample/images/train_*"))[:32]:
        shutil.copy(file, bare)
    (tmp_path / "names.txt").write_text("astronaut\ncat\ncoin\ncup\nrocket\nforklift\n")
    for source in (*copy.root.glob("data/train/*"), *copy.root.glob("data/captions/*")):
        shutil.rmtree(source)
    snapshot(Source("images", bare), copy.root)
    snapshot(Source("vocabulary", tmp_path / "names.txt"), copy.root)
    copy.run({"align.steps": 10})

    assert {label.source for label in read_pseudo_labels(copy.root / "out/mine/labels.parquet")} == {"teacher"}
    unfound = json.loads((copy.root / "out/mine/classes.json").read_bytes())["unfound"]
    assert "forklift" in unfound and "cat" not in unfound
    supervision = Detector.load(copy.root / "out/package").vectors.supervision
    assert supervision[[1, 5]].tolist() == [Supervision.MINED, Supervision.UNSEEN]
    assert found_share(copy.root) > 0.4
