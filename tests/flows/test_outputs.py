"""What users take from a version: detections, pictures, the report, exports and the served model."""

import base64
import json
import shutil
import sys

import httpx
import numpy as np
import pytest
from PIL import Image

from owd_core import Detector, OwdError
from owd_flows.cli import detection
from owd_flows.workspace import Workspace
from tests.flows.harness import Owd, free_port, listening


@pytest.fixture(scope="module")
def detected(trained, tmp_path_factory):
    """`owd detect` on a folder with two photos of one name, and a broken file between them."""
    folder = tmp_path_factory.mktemp("detected")
    for name, photo in ("a", "val_00.jpg"), ("b", "val_01.jpg"):
        (folder / "photos" / name).mkdir(parents=True)
        shutil.copy(trained.root / "sample/images" / photo, folder / "photos" / name / "0.jpg")
    (folder / "photos/a/broken.jpg").touch()
    trained("detect", folder / "photos", "--out", folder / "found.json", "--draw", folder / "drawn")
    return folder


def boxes_of(file, name):
    found = json.loads(file.read_bytes())
    (image,) = (image["id"] for image in found["images"] if image["file_name"] == name)
    boxes = np.array([box["bbox"] for box in found["annotations"] if box["image_id"] == image])
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def test_detect_names_images_from_the_folder_given_and_draws_each(detected):
    found = json.loads((detected / "found.json").read_bytes())
    assert [image["file_name"] for image in found["images"]] == ["a/0.jpg", "b/0.jpg"]
    assert found["annotations"] and all(0 < box["score"] <= 1 for box in found["annotations"])
    for name in ("a/0.jpg", "b/0.jpg"):
        drawn, photo = (np.asarray(Image.open(detected / part / name), float) for part in ("drawn", "photos"))
        assert np.abs(drawn - photo).max() > 100


def test_the_served_model_gives_the_same_boxes(trained, detected, tmp_path):
    port, uri = free_port(), Workspace(trained.root).tracking_uri
    serve = ["mlflow", "models", "serve", "--model-uri", "models:/sample@champion", "--env-manager", "local"]
    path = f"{sys.prefix}/bin:{trained.environment['PATH']}"
    environment = trained.environment | {"MLFLOW_TRACKING_URI": uri, "PATH": path}

    def ask(image, **params):
        request = {"dataframe_records": [{"image": base64.b64encode(image).decode()}], "params": params}
        return httpx.post(f"http://127.0.0.1:{port}/invocations", json=request, timeout=120, trust_env=False)

    photo = (detected / "photos/b/0.jpg").read_bytes()
    with listening(port, *serve, environment=environment, cwd=tmp_path):
        plain, chosen, broken = (ask(photo), ask(photo, classes=["kitten"], threshold=0.0), ask(b"no image"))
    served = plain.json()["predictions"][0]["boxes"]
    np.testing.assert_allclose(served, boxes_of(detected / "found.json", "b/0.jpg"), atol=0.002)
    assert set(chosen.json()["predictions"][0]["labels"]) == {"kitten"}
    assert broken.status_code == 400


def test_the_exported_model_needs_no_network_and_no_workspace(trained, detected, tmp_path):
    trained("export", "model", tmp_path / "model")
    (found,) = Detector.load(tmp_path / "model").detect([detected / "photos/b/0.jpg"])
    np.testing.assert_allclose(found.boxes, boxes_of(detected / "found.json", "b/0.jpg"), atol=0.002)
    offline = Owd(tmp_path, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "none"))
    options = ["--model", tmp_path / "model", "--open-ended", "--threshold", 0]
    assert len(offline("detect", detected / "photos/b/0.jpg", *options).splitlines()) > 2
    assert "is not empty" in trained("export", "model", tmp_path / "model", code=1)


def test_the_report_comes_from_the_version_not_from_working_outputs(owd):
    (version,) = owd.history()
    shutil.rmtree(owd.root / "out")
    owd("report")
    page = (owd.root / "reports/version-1.html").read_text("utf-8")
    assert "<title>sample, version 1</title>" in page and version["commit"] in page and "astronaut" in page
    assert page == (owd.root / f".owd/artifacts/{version['mlflow_run']}/artifacts/report.html").read_text("utf-8")
    assert "There is no version 9" in owd("report", "--model", 9, code=1)


def test_drawing_never_overwrites_a_photo_nor_reads_its_own_pictures(tmp_path):
    for name in ("0.jpg", "0.png", "drawn/0.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    images = detection.name_images([tmp_path], skip=tmp_path / "drawn")
    assert list(images.values()) == ["0.jpg", "0.png"]
    assert len(set(detection.name_pictures(images, tmp_path / "drawn").values())) == 2
    with pytest.raises(OwdError, match="would overwrite"):
        detection.name_pictures(images, tmp_path)


def test_photos_of_one_name_from_two_folders_stay_apart(detected):
    images = detection.name_images([detected / "photos/a/0.jpg", detected / "photos/b"])
    assert list(images.values()) == ["a/0.jpg", "b/0.jpg"]


def test_class_names_are_split_at_commas_outside_quotes():
    assert detection.split_names('hot dog, 安全帽,"nuts, bolts",') == ["hot dog", "安全帽", "nuts, bolts"]
