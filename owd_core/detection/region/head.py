"""The region detector's classifier."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owd_core.alignment.v2l import V2L
from owd_core.detection.network import Classes
from owd_core.detection.region.decoder import WIDTH

ADAPTER_WIDTH, ADAPTER_DROPOUT = 256, 0.2
UNADAPTED = 0.5  # V2L's own share when detecting
# Where the four learned scalars start, and how far a unit step moves each: the log of V2L's sharpness, the
# bias against background, the weight of a prototype, and the likeness at which a prototype starts to help.
STARTS, STEPS = (0.0, -4.0, 10.0, 0.25), (1.0, 10.0, 30.0, 1.0)
# Training learns to lean on names, which fit its own photos too well. Examples are what users vouch for, so a
# prototype made of them gets this further weight, and helps from this likeness on.
EXAMPLE_TRUST, EXAMPLE_LEVEL = 20.0, 0.38


class RegionHead(nn.Module):
    """Class logits: <e, e_k> through the frozen V2L, plus how much a region looks like the class's prototype."""

    def __init__(self, features: int, words: int) -> None:
        super().__init__()
        self.v2l = V2L(features, words).requires_grad_(False)
        last = nn.Linear(ADAPTER_WIDTH, features, bias=False)
        nn.init.zeros_(last.weight)
        self.adapter = nn.Sequential(nn.Dropout(ADAPTER_DROPOUT), nn.Linear(features, ADAPTER_WIDTH), nn.GELU(), last)
        self.foreground = nn.Linear(WIDTH, 1)
        self.gains = nn.Parameter(torch.zeros(4))

    def embed(self, regions: Tensor, unadapted: float = 0.0) -> Tensor:
        """The adapter forgets some of what captions taught, so V2L alone may be given the share `unadapted`."""
        adapted: Tensor = self.v2l(regions + self.adapter(regions))
        return adapted.lerp(self.v2l(regions), unadapted) if unadapted else adapted

    def forward(
        self, regions: Tensor, states: Tensor, prototypes: Tensor, classes: Classes, unadapted: float = 0.0
    ) -> Tensor:
        """[b, q, c] from regions [b, q, d], decoder states [b, q, w] and prototypes [b, c, d]."""
        sharpness, bias, trust, level = self.gains.new_tensor(STARTS) + self.gains * self.gains.new_tensor(STEPS)
        named = (self.embed(regions, unadapted) @ classes.words.T).float() * sharpness.exp()
        likeness = (F.normalize(regions, dim=-1) @ prototypes.mT).float()
        recalled = prototypes.any(-1)[:, None] * trust * (likeness - level)
        if classes.shown is not None:
            recalled = recalled + classes.shown * EXAMPLE_TRUST * (likeness - EXAMPLE_LEVEL)
        logits: Tensor = named + recalled + self.foreground(states) + bias
        return logits

    @torch.no_grad()
    def doubt(self, regions: Tensor, words: Tensor, exhaustive: Tensor) -> Tensor:
        """How likely each region [b, q] is, by V2L alone, to be of a class that its image leaves unlabelled."""
        probabilities: Tensor = (self.v2l(regions) @ words.T).float().softmax(-1)
        return (probabilities * ~exhaustive[:, None]).amax(-1)
