import pytest

from owd_core.data.records import Category
from owd_core.data.vocabulary import category_ids, merge, phrase, read_names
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
def test_every_form_gives_the_same_terms(desk, name, content):
    expected = (Category("St. Bernard", ("big dog", "barry")), Category("café"), Category("bat_(animal)"))
    assert read_names(desk.write(name, content)) == expected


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
