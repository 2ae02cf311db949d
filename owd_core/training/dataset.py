"""The training photos of a detector, each with its targets and its priors."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from owd_core.boxes import centres, sides
from owd_core.cache import Arrays
from owd_core.data.records import Dataset, PseudoLabel
from owd_core.detection.network import Target
from owd_core.features.extractor import ImageFeatures
from owd_core.memory.priors import Priors, cosine_maps, smooth
from owd_core.pretrained.runtime import upload

RARE_SHARE = 0.03  # photos of a class rarer than this are repeated, by LVIS's square-root rule
TRUE_ANCHORS, REAL_ANCHORS, JITTER = 5, 5, 0.15
PHOTO_DROPOUT, CLASS_DROPOUT = 0.15, 0.15  # so that the detector also works where the memory is empty


class TrainingSet:
    """The photos with a true or a mined box, or known to have none, less the held-back slice."""

    def __init__(self, dataset: Dataset, mined: Sequence[PseudoLabel] = ()) -> None:
        self.samples = dataset.samples
        self._index = {category.name: label for label, category in enumerate(dataset.categories)}
        self._mined = defaultdict(list)
        for label in mined:
            self._mined[label.sha].append(label)
        self._classes = {
            row: {self._index[name] for name in (*sample.labels, *(m.label for m in self._mined[sample.photo.sha]))}
            for row, sample in enumerate(self.samples)
            if not sample.held_back and (sample.labels or sample.exhaustive or self._mined[sample.photo.sha])
        }
        self._counts = Counter(label for labels in self._classes.values() for label in labels)
        # With no true box at all, nothing else could teach what is not an object.
        self._closed = not any(sample.labels or sample.exhaustive for sample in self.samples)
        self.rows = list(self._classes) if self._counts else []
        self.seen = torch.tensor([label in self._counts for label in range(len(self._index))], dtype=torch.bool)

    def epoch(self) -> list[int]:
        """The rows of one pass, by repeat-factor sampling."""

        def repeats(row: int) -> int:
            rarest = min((self._counts[label] for label in self._classes[row]), default=len(self.rows))
            return max(1, round(math.sqrt(RARE_SHARE * len(self.rows) / rarest)))

        return [row for row in self.rows for _ in range(repeats(row))]

    def shape(self, row: int) -> int:
        """A number that is equal for photos that need little padding to share a batch."""
        photo = self.samples[row].photo
        return round(2 * math.log2(photo.width / photo.height))

    def target(self, row: int) -> Target:
        """A crowd's box is no target, and leaves its class unlabelled in the photo."""
        sample = self.samples[row]
        crowd = sample.crowd or (False,) * len(sample.labels)
        true = list(zip(sample.boxes.tolist(), sample.labels, crowd, strict=True))
        objects = [(box, name, 1.0) for box, name, is_crowd in true if not is_crowd]
        objects += [(list(m.box), m.label, m.confidence) for m in self._mined[sample.photo.sha]]
        exhaustive = torch.full((len(self._index),), self._closed)
        crowded = {name for _, name, is_crowd in true if is_crowd}
        exhaustive[[self._index[name] for name in sample.exhaustive - crowded]] = True
        return Target(
            upload(torch.tensor([box for box, _, _ in objects]).view(-1, 4)),
            upload(torch.tensor([self._index[name] for _, name, _ in objects], dtype=torch.long)),
            upload(torch.tensor([weight for _, _, weight in objects])),
            upload(exhaustive),
        )


@dataclass(frozen=True)
class CachedPriors:
    """What the memory says of a training photo, worked out once, ahead of training."""

    arrays: Arrays

    @staticmethod
    def of(image: ImageFeatures, target: Target) -> "CachedPriors":
        """From features that hold its prototypes and real anchors."""
        known = torch.nonzero(image.prototypes.any(1))[:, 0]
        labels = torch.cat([image.priors.labels, target.labels]).unique()
        labels = labels[torch.isin(labels, known)]
        tensors = {
            "known": known,
            "prototypes": image.prototypes[known].half(),
            "labels": labels,
            "maps": smooth(cosine_maps(image.grid, image.prototypes[labels])).half(),
            "anchors": image.priors.anchors,
            "anchor_labels": image.priors.labels,
        }
        return CachedPriors({name: tensor.cpu().numpy() for name, tensor in tensors.items()})

    def draw(self, image: ImageFeatures, target: Target) -> ImageFeatures:
        """The features for one step. Its anchors are jittered true centres and real peaks, absent classes' included."""
        stored = {name: upload(torch.from_numpy(array)) for name, array in self.arrays.items()}
        prototypes = image.grid.new_zeros(len(target.exhaustive), image.grid.shape[2], dtype=torch.float32)
        if torch.rand(()) < PHOTO_DROPOUT:
            return replace(image, prototypes=prototypes)
        prototypes[stored["known"]] = stored["prototypes"].float()
        prototypes *= torch.rand_like(prototypes[:, :1]) >= CLASS_DROPOUT
        recalled = prototypes.any(1)

        def some(labels: Tensor, count: int) -> Tensor:
            rows = torch.nonzero(recalled[labels])[:, 0]
            return rows[torch.randperm(len(rows), device=rows.device)[:count]]

        true, real = some(target.labels, TRUE_ANCHORS), some(stored["anchor_labels"], REAL_ANCHORS)
        boxes = target.boxes[true] / torch.tensor(image.size * 2, device=true.device)
        jittered = centres(boxes) + JITTER * torch.randn_like(boxes[:, :2]) * sides(boxes)
        anchors = torch.cat([jittered.clamp(0, 1), stored["anchors"][real]])
        labels = torch.cat([target.labels[true], stored["anchor_labels"][real]])
        maps = stored["maps"][torch.searchsorted(stored["labels"], labels)].float()
        return replace(image, prototypes=prototypes, priors=Priors.at(anchors, labels, maps))
