import pytest

from owd_core.data.mentions import Mentions
from owd_core.data.records import Category, Scene
from owd_core.pretrained import lexicon
from owd_core.pretrained.prompting import SYNONYMS, parse_json, parse_prose

GOOD = '{"scene": " Kitchen", "caption": "A cup.", "objects": ["Cup", "cup", "安全帽", "pan"]}'
KITCHEN = Scene("kitchen", "A cup.", ("cup", "安全帽"))


@pytest.mark.parametrize("text", [GOOD, f"```json\n{GOOD}\n```\n", f"```{GOOD}```"])
def test_a_json_answer_is_tidied(text):
    assert parse_json(text, max_names=2) == KITCHEN


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I cannot help with that.",
        GOOD[:-5],
        f"Sure! {GOOD}",
        f"[{GOOD}]",
        '{"scene": "kitchen", "caption": "A cup."}',
        '{"scene": "kitchen", "caption": "A cup.", "objects": "cup, pan"}',
        '{"scene": "kitchen", "caption": "A cup.", "objects": [1]}',
        '{"scene": "kitchen", "caption": " ", "objects": []}',
        GOOD.replace("pan", "pan " * 40),
    ],
)
def test_any_other_answer_is_empty(text):
    assert parse_json(text, max_names=10) == Scene()


@pytest.mark.parametrize(
    ("place", "label"),
    [
        (" Living room.", "living room"),
        ("**A café**\n", "café"),
        ("It appears to be a train station in the", "train station"),
        ("I am not able to tell from this.", "park"),
    ],
)
def test_the_label_is_a_short_answer_or_else_a_known_place(place, label):
    assert parse_prose(place, "Two people on a bench in a park.", 10).label == label


@pytest.mark.parametrize(
    ("caption", "names"),
    [
        ("Two women eat hot dogs on a sofa, by a man.", ("person", "hot dog", "couch")),
        ("In this image we can see a cup.", ("cup",)),
        ("A boy swung his bat at a can.", ("person", "can")),
        ("A cat, a dog, a cow and a horse.", ("cat", "dog", "cow")),
        ("A view of purple shapes.", ()),
    ],
)
def test_names_are_the_known_objects_in_the_caption(caption, names):
    assert parse_prose("Room.", f' "{caption}"\n', max_names=3) == Scene("room", caption, names)


@pytest.mark.parametrize(("place", "caption"), [("", ""), ("Kitchen.", "Yes."), ("I cannot help with that.",) * 2])
def test_prose_that_describes_nothing_is_empty(place, caption):
    assert parse_prose(place, caption, 10) == Scene()


@pytest.mark.parametrize("names", [lexicon.places(), lexicon.objects()], ids=["places", "objects"])
def test_each_name_in_a_built_in_list_is_plain_and_names_only_itself(names):
    mentions = Mentions([Category(name) for name in names])
    assert [mentions.label(name) for name in names] == list(range(len(names)))
    assert all(name == name.strip().lower() and "_" not in name for name in names)


def test_the_list_of_objects_is_long_and_holds_every_name_with_synonyms():
    assert len(lexicon.objects()) > 1000 and set(SYNONYMS) <= set(lexicon.objects())
