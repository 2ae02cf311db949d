import shutil

import numpy as np

from owd_core.cache import CHECKPOINT, Cache, digest

KILOBYTE = {"x": np.zeros(1000, np.uint8)}


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_an_entry_is_found_only_under_the_key_that_made_it(tmp_path, monkeypatch):
    monkeypatch.delenv("OWD_CACHE_DIR", raising=False)
    Cache(tmp_path).namespace("scenes", "model", "bf16").put("photo", {"x": np.arange(3)})
    assert Cache(tmp_path).namespace("scenes", "model", "bf16").get("photo")["x"].tolist() == [0, 1, 2]
    assert Cache(tmp_path).namespace("scenes", "model", "fp32").get("photo") is None


def test_a_folder_is_keyed_by_its_content_not_its_place(tmp_path):
    for name, text in (("a", "same"), ("b", "same"), ("c", "other")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(text)
    assert digest(tmp_path / "a") == digest(tmp_path / "b") != digest(tmp_path / "c")


def test_the_cap_holds_and_idle_namespaces_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("OWD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("OWD_CACHE_GB", "0.00002")
    for weights in ("old", "new"):
        namespace = Cache(tmp_path).namespace("grids", weights)
        for number in range(40):
            namespace.put(str(number), KILOBYTE)
            assert size(tmp_path) <= 20_000
    assert [folder.name for folder in tmp_path.iterdir()] == [namespace.folder.name]
    assert "0" in namespace
    assert namespace.full


def test_a_deleted_or_damaged_entry_is_only_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("OWD_CACHE_DIR", str(tmp_path / "cache"))
    namespace = Cache(tmp_path).namespace("scenes")
    namespace.put("a", KILOBYTE)
    (namespace.folder / "a").write_bytes(b"")
    assert namespace.get("a") is None
    shutil.rmtree(tmp_path / "cache")
    namespace.put("a", KILOBYTE)
    assert namespace.get("a") is not None


def test_an_entry_with_zeroed_bytes_is_computed_again(tmp_path, monkeypatch):
    monkeypatch.setenv("OWD_CACHE_DIR", str(tmp_path))
    namespace, arrays = Cache(tmp_path).namespace("grids"), {"x": np.ones(1000, np.float16), "empty": np.zeros((0, 4))}
    namespace.put("a", arrays)
    assert namespace.get("a").keys() == arrays.keys()
    file = namespace.folder / "a"
    file.write_bytes(file.read_bytes()[:-100] + bytes(100))
    assert namespace.get("a") is None
    assert namespace.get_or_compute("a", lambda: arrays)["x"].all() and namespace.get("a")["x"].all()


def test_a_full_cache_keeps_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setenv("OWD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("OWD_CACHE_GB", "0.000005")
    cache = Cache(tmp_path)
    scenes, checkpoints = cache.namespace("scenes"), cache.namespace(CHECKPOINT)
    for number in range(10):
        scenes.put(str(number), KILOBYTE)
    checkpoints.put("last", {"x": np.zeros(9000, np.uint8)})
    Cache(tmp_path).namespace("grids").put("a", KILOBYTE)  # another process, which makes room
    assert scenes.full and checkpoints.get("last") is not None
