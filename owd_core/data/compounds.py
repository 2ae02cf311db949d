"""English compounds in which a class's name names something else: a car wheel is no car, a sea lion no lion."""

from collections.abc import Sequence
from functools import lru_cache


def _phrases(text: str) -> frozenset[str]:
    return frozenset(phrase.strip() for phrase in text.split(","))


# By their last word, the words before it that make it another kind of thing. "Police car" needs no entry.
OTHER_KINDS = {
    head: _phrases(modifiers)
    for head, modifiers in {
        "apple": "oak, love, custard", "ball": "matzo, meat, rice, disco, cotton", "bag": "tea, air, bean, sleeping",
        "bear": "teddy, gummy, koala, water",
        "bed": "flower, truck, river, sea, garden, creek, flat", "boat": "gravy, sauce",
        "bowl": "toilet, super, skate", "cake": "crab, fish, rice, urinal",
        "cap": "hub, bottle, ice, lens", "car": "train, rail, railroad, railway, subway, cable, box, freight, trolley",
        "cone": "pine, cream", "dog": "hot, corn, chili, prairie",
        "cow": "sea", "crab": "horseshoe", "cucumber": "sea", "cup": "world, suction",
        "fish": "jelly, star, cuttle, silver", "fly": "dragon, fire, butter", "fox": "flying",
        "glass": "magnifying, looking, hour, stained", "gun": "glue, nail, spray, staple",
        "horse": "sea, saw, rocking, hobby, clothes, carousel, pommel", "house": "bird, doll, light, gingerbread",
        "jacket": "yellow, book, dust", "lion": "sea, ant, mountain", "monkey": "sea, sock", "nut": "wing, lug",
        "panda": "red", "pepper": "dr", "pig": "guinea", "plane": "hand",
        "plant": "power, egg", "plate": "license, licence, number, home, name", "potato": "couch",
        "ring": "boxing", "table": "water, time, periodic", "tie": "zip, cable, hair, twist, railroad",
        "tree": "cat, family, shoe", "truck": "hand", "wheel": "ferris, cheese", "worm": "gummy",
    }.items()
}  # fmt: skip
# Last words that leave the thing what it is: "pizza slice", "laptop computer".
TRANSPARENT = _phrases(
    "slice, piece, half, wedge, stick, floret, bunch, pair, herd, flock, group, family, pile, stack, set, type, kind, "
    "cub, pup, puppy, kitten, calf, foal, chick, baby, computer, control, device, machine, unit, vehicle, animal, fruit"
)
# Words that the dictionary has as nouns, and that after a noun seldom are.
SELDOM_NOUNS = _phrases(
    "while, can, will, may, might, must, inside, outside, opposite, like, one, two, three, four, five, being, "
    "that, this, these, those, which, who, whose, what, where, there, its, his, her, their, your, our, he, she, it, "
    "they, we, you, someone, something, each, both, some, another, other, per, plus, versus, "
    "cut, set, put, lay, sat, hit, shot, lit, split, spread, stuck, left, rose, saw, look, stand, sit, rest, wait"
)
COORDINATORS, COORDINATOR_REACH = ("and", "or"), 4  # after "a man and his dog", a bare "walk" is a verb


def names_another_thing(words: Sequence[str], start: int, end: int) -> bool:
    """Whether `words[start:end]`, a class's name, is only part of a longer name.

    `words` are in lower case, with no punctuation between them.
    """
    singulars = (words[end - 1].removesuffix(ending) for ending in ("", "s", "es"))
    other_kind = start > 0 and any(words[start - 1] in OTHER_KINDS.get(head, ()) for head in singulars)
    return other_kind or _modifies(words, start, end)


def _modifies(words: Sequence[str], start: int, end: int) -> bool:
    """A verb after a singular noun ends in -s, -ing or -ed. So a bare word that can be a noun is one."""
    if end == len(words) or (following := words[end]) in SELDOM_NOUNS or following.endswith("ing"):
        return False
    parts = _parts_of_speech(following)
    if "NOUN" not in parts or "ADV" in parts or parts["NOUN"][0] in TRANSPARENT or following in TRANSPARENT:
        return False
    coordinated = any(word in COORDINATORS for word in words[max(0, start - COORDINATOR_REACH) : start])
    inflected = following not in parts.get("VERB", ())
    return "ADJ" not in parts and ("VERB" not in parts or not (inflected or coordinated))


@lru_cache(maxsize=50_000)
def _parts_of_speech(word: str) -> dict[str, tuple[str, ...]]:
    """A word's possible parts of speech, each with its dictionary forms."""
    import lemminflect  # type: ignore[import-untyped]

    return dict(lemminflect.getAllLemmas(word))
