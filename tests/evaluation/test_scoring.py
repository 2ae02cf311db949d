from dataclasses import replace

import numpy as np
import pytest

from owd_core.data.records import Category, Dataset, Detections, Photo, Sample
from owd_core.errors import OwdError
from owd_core.evaluation.files import evaluate_files
from owd_core.evaluation.groups import check_novel, class_groups, novel_names
from owd_core.evaluation.scoring import Benchmark, score

BOX = np.float32([[0, 0, 10, 10]])


def sample(sha, label, exhaustive=(), crowd=False):
    return Sample(Photo(sha, sha, 64, 64, sha), BOX, (label,), (crowd,), (100.0,), frozenset(exhaustive))


@pytest.mark.parametrize("federated", [False, True])
def test_a_workspace_scores_as_its_files_do(invent, as_records, save, params, federated):
    truth, results = invent(3, federated)
    for annotation in truth["annotations"]:
        annotation["iscrowd"] &= not federated
    expected = evaluate_files(save("truth.json", truth), save("results.json", results))
    metrics = score(*as_records(truth, results), params.evaluate)
    assert {key: metrics[key.replace("@", "_")] for key in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("labelled", "expected"), [(["cat", "dog"], 0.5), (["dog"], 1)])
def test_a_false_alarm_counts_only_where_the_class_is_known_absent(params, labelled, expected):
    val = Dataset(
        (sample("a", "cat", ["cat", "dog"]), sample("b", "dog", labelled)), (Category("cat"), Category("dog"))
    )
    detections = {
        "a": Detections(BOX, np.float32([0.5]), ("cat",)),
        "b": Detections(np.r_[BOX, BOX], np.float32([0.9, 0.8]), ("cat", "not in val")),
    }
    metrics = score(val, detections, params.changed({"evaluate.novel": "cat"}).evaluate)
    assert (metrics["AP_novel"], metrics["AP_base"]) == pytest.approx((expected, 0))


def test_a_class_with_no_box_does_not_make_val_federated(params):
    val = Dataset((sample("a", "cat", ["cat"]),), (Category("cat"), Category("unboxed")))
    assert Benchmark.of(val, params.evaluate, None).protocol == "coco"


def test_a_crowd_is_not_a_miss_in_federated_val(params):
    val = Dataset((sample("a", "cat"), sample("b", "cat", ["cat"], crowd=True)), (Category("cat"),))
    detections = {"a": Detections(BOX, np.float32([0.5]), ("cat",))}
    assert score(val, detections, params.evaluate)["AP"] == pytest.approx(1)


def test_groups_follow_training_photos_unless_stated():
    counts = {"none": 0, "ten": 10, "eleven": 11, "hundred": 100, "more": 101, "stated": 101}
    twice = [replace(sample("a", name), labels=(name, name)) for name, n in counts.items() for _ in range(n)]
    categories = [Category(name, frequency="r" if name == "stated" else None) for name in counts]
    groups = class_groups(categories, Dataset(tuple(twice)), None)
    members = {group: np.array(list(counts))[flags].tolist() for group, flags in groups.items()}
    assert members["rare"] == ["none", "ten", "stated"]
    assert (members["common"], members["frequent"]) == (["eleven", "hundred"], ["more"])
    assert members["novel"] == ["none"]
    assert class_groups(categories, Dataset(tuple(twice)), ["ten"])["base"].tolist() == [1, 0, 1, 1, 1, 1]


def test_novel_classes_are_a_list_a_string_or_a_file(tmp_path):
    (tmp_path / "lines.txt").write_bytes("\ufeffhot dog\r\ncafé\r\n".encode())
    (tmp_path / "line.txt").write_bytes("hot dog, café\n".encode())
    for written in ["hot dog", "cafe\u0301"], "hot dog, café," + " " * 300, "lines.txt", "line.txt":
        assert novel_names(written, tmp_path) == ("hot dog", "café")
    with pytest.raises(OwdError, match=r"'hotdog'.*Did you mean 'hot dog'"):
        check_novel(["café", "hotdog"], {"hot dog", "café"})
