"""The region detector's classifier."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owd_core.alignment.v2l import V2L
from owd_core.detection.settings import HeadSettings


class RegionHead(nn.Module):
    """Class logits: <e, e_k> through the frozen V2L, plus how much a region looks like the class's prototype."""

    def __init__(self, v2l: V2L, width: int, settings: HeadSettings) -> None:
        super().__init__()
        self.settings, features = settings, v2l.linear.in_features
        self.v2l = V2L(features, v2l.linear.out_features).requires_grad_(False)
        self.v2l.load_state_dict(v2l.state_dict())
        last = nn.Linear(settings.adapter_width, features, bias=False)
        nn.init.zeros_(last.weight)
        self.adapter = nn.Sequential(
            nn.Dropout(settings.adapter_dropout), nn.Linear(features, settings.adapter_width), nn.GELU(), last
        )
        self.foreground = nn.Linear(width, 1)
        self.gains = nn.Parameter(torch.zeros(4))

    def embed(self, regions: Tensor, unadapted: float = 0.0) -> Tensor:
        """The adapter forgets some of what captions taught, so V2L alone may be given the share `unadapted`."""
        adapted: Tensor = self.v2l(regions + self.adapter(regions))
        return adapted.lerp(self.v2l(regions), unadapted) if unadapted else adapted

    def forward(
        self,
        regions: Tensor,
        states: Tensor,
        prototypes: Tensor,
        words: Tensor,
        few_shot: Tensor | None = None,
        unadapted: float = 0.0,
    ) -> Tensor:
        """[b, q, c] from regions [b, q, d], decoder states [b, q, w] and prototypes [b, c, d]."""
        settings = self.settings
        starts, steps = self.gains.new_tensor([settings.starts, settings.steps])
        sharpness, bias, trust, level = starts + self.gains * steps
        named = (self.embed(regions, unadapted) @ words.T).float() * sharpness.exp()
        cosines = (F.normalize(regions, dim=-1) @ prototypes.mT).float()
        recalled = prototypes.any(-1)[:, None] * trust * (cosines - level)
        if few_shot is not None:
            recalled = recalled + few_shot * settings.few_shot_weight * (cosines - settings.few_shot_cosine)
        logits: Tensor = named + recalled + self.foreground(states) + bias
        return logits

    @torch.no_grad()
    def unlabelled_probability(self, regions: Tensor, words: Tensor, exhaustive: Tensor) -> Tensor:
        """How likely each region [b, q] is, by V2L alone, to be of a class that its image leaves unlabelled."""
        probabilities: Tensor = (self.v2l(regions) @ words.T).float().softmax(-1)
        return (probabilities * ~exhaustive[:, None]).amax(-1)
