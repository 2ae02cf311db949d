"""Near-duplicate photos, told from thumbnails: resized, recompressed or brightened copies, and close frames.

A k-d tree over coarse descriptors shortlists a few references for each photo, so time grows about linearly.
A perceptual hash alone would stop there, and match all photos of one fixed camera. Here a copy must also agree
with its original in every cell of the thumbnail, once a tone curve is allowed for.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 32  # cells of a thumbnail: more would see smaller objects move, and be more upset by resampling
PIXELS_PER_CELL = 4  # a tiny photo is compared on a coarser grid, as resizing it has blurred it
FREQUENCIES = 5  # along each axis of a descriptor
SHORTLIST, SHORTLIST_RADIUS = 12, 0.35  # references per photo, and how far their unit descriptors may be
SIMILAR_CORRELATION, COPY_CORRELATION = 0.9, 0.95
TOLERANCE = 8.0  # grey levels by which a cell of a copy may differ: more forgives harsher JPEG, and hides more
TOLERANCE_PER_SHIFT = 1.0  # more for each level of change in brightness, since highlights clip unevenly
TOLERANCE_PER_NOISE = 6.0  # after a resize, more for each level of the median difference: aliasing is everywhere

Verdict = Literal["copy", "similar"]


class Thumbnail(NamedTuple):
    pixels: NDArray[np.uint8]  # [SIDE, SIDE, 3] the whole photo, squeezed to a square
    short_side: int  # of the photo, in pixels

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        return cls(np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)), min(image.size))

    def grid(self, side: int) -> NDArray[np.float64]:  # [side * side, 3]
        image = Image.fromarray(self.pixels).resize((side, side), Image.Resampling.BILINEAR)
        return np.asarray(image, np.float64).reshape(-1, 3)

    def descriptor(self) -> NDArray[np.float64]:
        """The lowest frequencies of the grey levels, as a unit vector. That of a blank photo is zero."""
        basis = np.cos(np.pi * np.arange(FREQUENCIES)[:, None] * (np.arange(SIDE) + 0.5) / SIDE)
        spectrum = (basis @ self.pixels.mean(axis=2) @ basis.T).ravel()[1:]
        return np.asarray(spectrum / max(np.linalg.norm(spectrum), 1.0))


class DuplicateIndex:
    """Reference photos, to look others up among."""

    def __init__(self, references: Sequence[Thumbnail]) -> None:
        from scipy.spatial import KDTree

        self.references = references
        self.tree = KDTree(np.reshape([each.descriptor() for each in references], (-1, FREQUENCIES**2 - 1)))

    def look_up(self, photo: Thumbnail) -> Verdict | None:
        _, rows = self.tree.query(photo.descriptor(), SHORTLIST, eps=1, distance_upper_bound=SHORTLIST_RADIUS)
        found = None
        for row in rows[rows < len(self.references)]:
            found = compare(self.references[row], photo) or found
            if found == "copy":
                break
        return found


def compare(first: Thumbnail, second: Thumbnail) -> Verdict | None:
    side = int(np.clip(min(first.short_side, second.short_side) // PIXELS_PER_CELL, 4, SIDE))
    darker, brighter = sorted((first.grid(side), second.grid(side)), key=np.mean)
    a, b = darker - darker.mean(axis=0), brighter - brighter.mean(axis=0)
    correlation = (a * b).sum() / max(np.linalg.norm(a) * np.linalg.norm(b), 1.0)
    if correlation < COPY_CORRELATION:
        return "similar" if correlation >= SIMILAR_CORRELATION else None
    powers = np.vander(darker.ravel() / 255, 4)
    toned = (powers @ np.linalg.lstsq(powers, brighter.ravel())[0]).reshape(-1, 3)
    residual = np.abs(toned - brighter).mean(axis=1)
    shift, noise = np.abs(toned - darker).mean(), np.median(residual)
    aliasing = min(TOLERANCE_PER_NOISE * noise, 2 * TOLERANCE) if first.short_side != second.short_side else 0
    limit = TOLERANCE + TOLERANCE_PER_SHIFT * shift + aliasing
    return "copy" if residual.max() <= limit else "similar"
