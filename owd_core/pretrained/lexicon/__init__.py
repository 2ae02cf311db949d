"""Built-in word lists, from which an image-text model picks a photo's scene label and candidate names."""

from importlib.resources import files


def places() -> tuple[str, ...]:
    """Short labels for kinds of place and of picture, such as "kitchen" and "satellite image"."""
    return _read("places.txt")


def objects() -> tuple[str, ...]:
    """Everyday names of objects, in lower case. An ambiguous one has its sense in brackets: "bat (animal)"."""
    return _read("objects.txt")


def _read(name: str) -> tuple[str, ...]:
    return tuple(files(__name__).joinpath(name).read_text(encoding="utf-8").splitlines())
