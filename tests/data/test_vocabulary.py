import pytest

from owd_core.data.names import read_names
from owd_core.data.records import Category
from owd_core.data.vocabulary import category_ids, merge, phrase
from owd_core.errors import OwdError


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.txt", "\ufeff# pets\r\nSt. Bernard: big dog, barry \r\n\r\ncafe\u0301\r\nbat_(animal)\r\ncafé"),
        ("v.txt", "St. Bernard, big dog | barry\ncafé:\nbat_(animal)"),
        ("v.csv", 'ID;Name;Synonyms\n1;St. Bernard;"big dog; barry"\n2;café;\n3;bat_(animal);'),
        ("v.yaml", "St. Bernard: [big dog, barry]\ncafé:\nbat_(animal): []"),
        ("v.json", '[{"name": "St. Bernard", "synonyms": ["big dog", "barry"]}, "café", "bat_(animal)"]'),
    ],
    ids=["colon", "commas", "csv", "yaml", "json"],
)
def test_every_form_gives_the_same_categories(desk, name, content):
    expected = (Category("St. Bernard", ("big dog", "barry")), Category("café"), Category("bat_(animal)"))
    assert read_names(desk.write(name, content)) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.txt", "box, hard hat, label"),
        ("v.txt", "0: box\n1: hard hat\n2: label"),
        ("v.txt", "1. box\n2. hard hat\n3. label"),
        ("v.txt", "0 box\n1 hard hat\n2 label".encode("utf-16")),
        ("v.txt", "classes:\n- box\n- hard hat\n- label"),
        ("v.csv", "box\nhard hat\nlabel"),
        ("v.csv", '"box",\n"hard hat",\n"label",'),
        ("v.csv", "0,box\n1,hard hat\n2,label"),
        ("v.csv", "Our classes\n\nName\nbox\nhard hat\nlabel"),
        ("v.csv", "Classes\nname,synonyms\nbox,\nhard hat,\nlabel,"),
        ("v.txt", "```text\nbox\u200b\nhard hat\nlabel\n```"),
        ("v.yaml", "classes: [box, hard hat, label]"),
    ],
)
def test_lists_as_people_type_them(desk, name, content):
    assert [(each.name, each.synonyms) for each in read_names(desk.write(name, content))] == [
        ("box", ()),
        ("hard hat", ()),
        ("label", ()),
    ]


@pytest.mark.parametrize("names", [["1 euro", "2 euro"], ["7 up", "30 speed limit"], ["0", "1"]])
def test_names_may_start_with_a_number(desk, names):
    assert [category.name for category in read_names(desk.write("v.txt", "\n".join(names)))] == names


def test_other_spellings_join_the_first_unless_a_source_lists_both(desk):
    box = [2, 3, 10, 20]
    train = desk.coco("t.json", {"a.jpg": [("Person", box), ("hard_hat", box), ("K", box), ("k", box)]})
    desk.add("train", train)
    val = desk.add("val", desk.coco("v.json", {"b.jpg": [("person", box), ("Hard hat", box), ("k", box)]}))
    assert val.samples[0].labels == ("Person", "hard_hat", "k")
    assert val.samples[0].exhaustive == {category.name for category in val.categories} == {"Person", "hard_hat", "k"}
    assert "person is Person" in desk.summary.lines()[-1]
    assert desk.add("train", train).samples[0].labels == ("Person", "hard_hat", "K", "k")


def test_punctuation_within_a_name_is_kept(desk):
    names = ["sign:stop", "bat (flying, small)", "#2 pencil"]
    assert [category.name for category in read_names(desk.write("v.txt", "\n".join(names)))] == names


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("v.txt", "x" * 201, "1 to 200"), ("v.txt", "\n", "names no class"), ("v.json", "[1]", "list of names")],
)
def test_refusals_name_the_cause(desk, name, content, message):
    with pytest.raises(OwdError, match=message):
        desk.add("vocabulary", desk.write(name, content))


def test_ids_survive_unless_they_collide():
    merged = merge(
        [Category("a", ("x",), 0), Category("b")],
        [Category("c", id=0), Category("a", ("y", "x"), 5), Category("b", id=5)],
    )
    assert merged == (Category("a", ("x", "y"), 0), Category("b", id=5), Category("c"))
    assert category_ids(merged) == {"a": 0, "b": 5, "c": 6}


def test_phrases():
    assert [phrase(name) for name in ("bat_(animal)", "hot_dog", "安全帽", "_")] == [
        "bat (animal)",
        "hot dog",
        "安全帽",
        "_",
    ]
