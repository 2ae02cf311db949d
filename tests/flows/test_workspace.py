"""Workspaces, their parameters, sources and code digests. No stage runs here."""

import json
import shutil

import pytest
from PIL import Image

from owd_core.data.sources import Source
from owd_core.data.tables import read_dataset
from owd_core.errors import OwdError
from owd_core.params import Params
from owd_flows.ablation import ablations
from owd_flows.executors.preparation import RunRequest, prepare
from owd_flows.tracking.summary import show_unfound
from owd_flows.workspace import Workspace, graph, manifest_text, parameters, sources, storage
from owd_flows.workspace.creation import create


def text_of(workspace):
    return (workspace.root / "params.yaml").read_text(encoding="utf-8")


def edit(workspace, old, new):
    assert old in text_of(workspace)
    workspace.write("params.yaml", text_of(workspace).replace(old, new))


def test_init_refuses_a_folder_whose_files_it_would_take_over(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(OwdError, match="already holds data"):
        create(tmp_path)


def test_a_newer_workspace_is_refused(empty):
    empty.write("workspace.yaml", "format: 2\nname: x\nsources: []\n")
    with pytest.raises(OwdError, match="Upgrade owd"):
        Workspace.find(empty.root / "data").manifest()


def test_set_changes_only_its_values_and_keeps_the_comments(empty):
    before = text_of(empty).splitlines()
    typed = ["train.learning_rate=1e-5", "proposals.pretrained=null", 'evaluate.novel=["no", 安全帽]']
    parameters.update(empty, parameters.parse_assignments(typed))
    params = Params.load(empty.root / "params.yaml")
    assert (params.train.learning_rate, params.proposals.pretrained) == (1e-5, None)
    assert params.evaluate.novel == ("no", "安全帽")
    after = text_of(empty).splitlines()
    assert sum(old != new for old, new in zip(before, after, strict=True)) == 3
    assert [line.partition("#")[2] for line in after] == [line.partition("#")[2] for line in before]


@pytest.mark.parametrize("typed", ["train.epoch=3", "trian.epochs=3", "train.epochs=-1", "train.epochs", "train=3"])
def test_a_bad_assignment_is_refused_by_name_and_writes_nothing(empty, typed):
    before = text_of(empty)
    with pytest.raises(OwdError, match=typed.partition("=")[0]):
        parameters.update(empty, parameters.parse_assignments(["seed=1", typed]))
    assert text_of(empty) == before


def test_a_missing_key_gets_its_default_and_a_misspelt_one_is_refused(empty, params):
    edit(empty, "  max_names:", "  # max_names:")
    parameters.update(empty, {})
    assert Params.load(empty.root / "params.yaml").caption == params.caption
    edit(empty, "  held_back:", "  heldback:")
    with pytest.raises(OwdError, match=r"split\.heldback: unknown key"):
        parameters.update(empty, {})


def test_files_that_parameters_point_to_are_written_into_them(empty, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "novel.txt").write_text("cat\nhot dog\n", encoding="utf-8")
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/model.safetensors").touch()
    parameters.update(empty, {"evaluate.novel": "novel.txt", "patches.model": "weights"})
    params = Params.load(empty.root / "params.yaml")
    assert params.evaluate.novel == ("cat", "hot dog")
    assert params.patches.model.startswith(f"{tmp_path / 'weights'}@")


def test_a_source_is_followed_paused_missed_and_removed(empty, tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    source = Source("images", folder)

    def arrive(colour):
        Image.new("RGB", (32, 32), colour).save(folder / f"{colour}.png")

    def copied():
        return len(read_dataset(empty.root / "data/images" / source.key).samples)

    def pause_changed():
        followed = sources.pausing_changed(empty, empty.manifest()["sources"])
        empty.write("workspace.yaml", manifest_text(empty.name, [each.entry() for each in followed]))
        return [each.source for each in followed if each.paused]

    arrive("red")
    sources.add(empty, source)
    assert pause_changed() == []
    arrive("green")
    sources.sync(empty, scheduled=True)
    assert copied() == 2

    arrive("blue")
    assert pause_changed() == [source]
    sources.sync(empty, scheduled=True)
    assert copied() == 2
    sources.add(empty, source)
    assert copied() == 3 and not sources.followed(empty)[0].paused

    shutil.rmtree(folder)
    with pytest.raises(OwdError, match="does not exist"):
        sources.sync(empty, scheduled=True)
    shutil.rmtree(empty.root / "data/images")
    sources.sync(empty, scheduled=False)
    assert copied() == 3

    sources.remove(empty, "images", folder, None)
    hashes = storage.data_hashes(empty)
    assert sources.followed(empty) == [] and hashes["images"] == hashes["train"]


def test_until_plans_a_stage_after_all_that_it_needs(empty):
    names = [stage.name for stage in graph.plan(empty, "caption@val")]
    assert names == ["ingest@val", "caption@val"]
    stages = graph.plan(empty)
    names = [stage.name for stage in stages]
    assert all(names.index(need) < names.index(stage.name) for stage in stages for need in stage.needs)
    with pytest.raises(OwdError, match="names no stage"):
        graph.plan(empty, "trian")


def test_every_ingredient_has_an_ablation_that_changes_something(params):
    full = params.changed({"memory.sparse": True, "memory.dense": True, "memory.scene_weight": 0.3})
    full = full.changed({"memory.label_constraint": True, "align.mlm_itm": True, "mine.attention": "fusion"})
    variants = [full.changed(changes) for changes in ablations(full).values()]
    assert len({full, *variants}) == 8
    assert list(ablations(full.changed({"memory.enabled": False}))) == ["no-pseudo-labels", "no-mlm-itm"]


def test_bare_photos_and_names_are_enough_to_start_and_names_alone_are_not(empty, tmp_path):
    (tmp_path / "names.txt").write_text("cat\n", encoding="utf-8")
    sources.add(empty, Source("vocabulary", tmp_path / "names.txt"))
    with (
        pytest.raises(OwdError, match=r"add train.*add captions.*add images"),
        prepare(empty, RunRequest({}, "split", None, False)),
    ):
        pass
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (32, 32)).save(tmp_path / "photos/0.png")
    sources.add(empty, Source("images", tmp_path / "photos"))
    with prepare(empty, RunRequest({}, "split", None, False)) as plan:
        assert plan.stages[-1].name == "split"


def test_the_summary_names_a_few_unfound_classes_and_counts_the_rest(empty, capsys):
    show_unfound(empty)
    (empty.root / "out/mine").mkdir(parents=True)
    for names in ([], ["yak"], list("abcdefg")):
        (empty.root / "out/mine/classes.json").write_text(json.dumps({"unfound": names}), encoding="utf-8")
        show_unfound(empty)
    one, many = capsys.readouterr().out.splitlines()
    assert one.endswith("for yak.") and "for a, b, c, d, e and 2 more" in many
