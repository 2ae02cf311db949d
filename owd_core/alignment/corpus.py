"""Captions as lists of words, where a mention of a class is one word: its name."""

from collections import Counter
from collections.abc import Iterable, Sequence

from owd_core.data.mentions import Mentions
from owd_core.data.records import Category
from owd_core.data.vocabulary import phrase

# They name nothing that a region could show.
FUNCTION_WORDS = frozenset(
    """a about above across after against all along also an and another any are around as at be been before
    behind being below beneath beside between both but by down during each few for from front has have he her
    here him his how i image in inside into is it its just like many more near next no not of off on one onto or
    other out over photo picture several she shown so some that the their them there these they this those
    three through to top two under up very was we were what when where which while who with you""".split()  # noqa: SIM905
)


class Corpus:
    """`texts[i]` is word i. The classes come first, in the vocabulary's order."""

    def __init__(self, categories: Sequence[Category]) -> None:
        self.mentions = Mentions(categories)
        self.texts = [phrase(category.name) for category in categories]
        self._ids: dict[str, int] = {}

    def add(self, captions: Iterable[str]) -> list[int]:
        """The distinct words of all of an image's captions."""
        ids: dict[int, None] = {}
        for caption in captions:
            for token in self.mentions.read(caption):
                if token.label is not None:
                    ids[token.label] = None
                elif token.text not in FUNCTION_WORDS:
                    if token.text not in self._ids:
                        self._ids[token.text] = len(self.texts)
                        self.texts.append(token.text)
                    ids[self._ids[token.text]] = None
        return list(ids)

    def keep_commonest(self, photos: dict[int, list[int]], count: int) -> dict[int, list[int]]:
        """Forget all but the classes and the `count` other words of most photos. Returns each photo's words anew."""
        classes = len(self.texts) - len(self._ids)
        counts = Counter(word for words in photos.values() for word in words if word >= classes)
        kept = [*range(classes), *sorted(word for word, _ in counts.most_common(count))]
        places = {word: place for place, word in enumerate(kept)}
        self.texts = [self.texts[word] for word in kept]
        self._ids = {text: place for place, text in enumerate(self.texts) if place >= classes}
        return {row: [places[word] for word in words if word in places] for row, words in photos.items()}
