import pytest

from owd_core.data.mentions import Mentions
from owd_core.data.records import Category
from owd_core.mining.candidates import find_mentions

NAMES = [
    "car", "carpet", "parking sign", "hot dog", "dog", "knife", "person", "puppy", "bus", "glass", "glasses",
    "安全帽", "café", "St. Bernard", "nuts & bolts", "bat_(animal)", "bat_(baseball)", "bow_(weapon)",
]  # fmt: skip
CATEGORIES = [Category(name) for name in NAMES] + [Category("couch", ("sofa", "dog"))]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A carpet by the parking sign", ["carpet", "parking sign"]),
        ("Two HOT DOGS, a hot-dog and a hotdog", ["hot dog"] * 3),
        ("It is hot, dogs pant", ["dog"]),
        ("knives, people, puppies and buses", ["knife", "person", "puppy", "bus"]),
        ("glasses by a glass", ["glasses", "glass"]),
        ("the dog's sofas", ["dog", "couch"]),
        ("工人戴着安全帽", ["安全帽"]),
        ("a cafe\u0301 with a St Bernard", ["café", "St. Bernard"]),
        ("nuts & bolts", ["nuts & bolts"]),
        ("a bat and a bow", ["bow_(weapon)"]),
        ("a car wheel by the bus stop, and two car drivers", []),
        ("a corn dog and two prairie dogs", []),
        ("a police car that stops. Dog", ["car", "dog"]),
        ("a person and a dog walk while the bus waits", ["person", "dog", "bus"]),
        ("dogs play by a bus parked outside", ["dog", "bus"]),
        ("a scary cartoon", []),
    ],
)
def test_each_mention_gets_exactly_one_class(caption, expected):
    assert [
        CATEGORIES[token.label].name for token in Mentions(CATEGORIES).read(caption) if token.label is not None
    ] == expected


def test_the_last_of_300_classes_is_found_at_the_end_of_200_words():
    mentions = Mentions([Category(f"kind{number} thing") for number in range(300)])
    caption = "word " * 198 + "kind299 things"
    (found,) = find_mentions(mentions, ["nothing here", caption])
    assert (found.label, caption[slice(*found.span)], found.share) == (299, "kind299 things", 0.5)
