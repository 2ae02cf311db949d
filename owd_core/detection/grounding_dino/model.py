"""MM-Grounding-DINO's forward pass, in three steps: see, fuse, decode.

transformers runs them as one call. Apart, an image is seen once for any number of texts, and queries can be
added before decoding. One image meets one text at a time, so nothing is ever padded.
"""

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import MMGroundingDinoForObjectDetection
from transformers.models.mm_grounding_dino.modeling_mm_grounding_dino import (
    generate_masks_with_special_tokens_and_transfer_map as phrase_masks,
)

from owd_core.pretrained import runtime, weights

BACKBONES = ("model.backbone.", "model.text_backbone.")  # Swin and BERT stay frozen


@dataclass(frozen=True)
class Pyramid:
    """An image's features on every scale, finest first, flattened and joined."""

    cells: Tensor  # [1, n, d]
    positions: Tensor  # [1, n, d]
    shapes: list[tuple[int, int]]  # height and width

    def maps(self) -> list[Tensor]:
        """[d, h, w] for each scale."""
        scales = torch.split(self.cells[0].T, [h * w for h, w in self.shapes], dim=1)
        return [torch.unflatten(scale, 1, shape) for scale, shape in zip(scales, self.shapes, strict=True)]

    def layout(self) -> dict[str, Any]:
        """The arguments by which deformable attention finds each scale."""
        shapes = torch.tensor(self.shapes, device=self.cells.device)
        starts = shapes.prod(1).cumsum(0) - shapes.prod(1)
        return {"spatial_shapes": shapes, "spatial_shapes_list": self.shapes, "level_start_index": starts}

    def unpadded(self) -> tuple[Tensor, Tensor]:
        """The mask [1, n] of cells that are padding, and each scale's share [1, s, 2] that is not."""
        padding = torch.zeros_like(self.cells[..., 0], dtype=torch.bool)
        return padding, torch.ones(1, len(self.shapes), 2, device=padding.device)


@dataclass(frozen=True)
class QueryOutputs:
    """What the queries say at one depth of the model."""

    logits: Tensor  # [q, t] for each token of the text
    boxes: Tensor  # [q, 4] centre and size, from 0 to 1

    def __getitem__(self, rows: slice) -> "QueryOutputs":
        return QueryOutputs(self.logits[rows], self.boxes[rows])


class GroundingModel(nn.Module):
    def __init__(self, reference: str) -> None:
        super().__init__()
        self.net = weights.load(MMGroundingDinoForObjectDetection, reference, torch.float32)
        self.config = self.net.config
        for name, parameter in self.net.named_parameters():
            parameter.requires_grad_(not name.startswith(BACKBONES))

    def train(self, mode: bool = True) -> "GroundingModel":
        """No dropout, even in training: the backbones are frozen, and the rest is only being adjusted."""
        return super().train(False)

    def see(self, pixels: Tensor) -> Pyramid:
        """The part that does not depend on the text, for pixels [1, 3, h, w]."""
        model = self.net.model
        stages = [stage for stage, _ in model.backbone.conv_encoder(pixels, torch.ones_like(pixels[:, 0]))]
        maps: list[Tensor] = []
        for level, project in enumerate(model.input_proj_vision):
            source = stages[min(level, len(stages) - 1)] if level <= len(stages) else maps[-1]
            maps.append(project(source).float())
        positions = [
            model.backbone.position_embedding(scale, torch.ones_like(scale[:, 0], dtype=torch.bool))
            + level[:, None, None]
            for scale, level in zip(maps, model.level_embed, strict=True)
        ]
        cells, places = (torch.cat([x.flatten(2) for x in xs], dim=2).mT for xs in (maps, positions))
        return Pyramid(cells, places, [(scale.shape[2], scale.shape[3]) for scale in maps])

    def fuse(self, image: Pyramid, ids: Tensor) -> tuple[Pyramid, Tensor]:
        """The image and the words [1, t, d] of a text [t], after each has attended to the other."""
        model, ids = self.net.model, ids[None]
        same_phrase, places = phrase_masks(cast(torch.LongTensor, ids), model.special_tokens)
        words = model.text_backbone(ids, same_phrase[:, None], torch.zeros_like(ids), places)[0]
        cells, words = image.cells, model.text_projection(words).float()
        padding, ratios = image.unpadded()
        fixed = {
            "vision_position_embedding": image.positions,
            "key_padding_mask": padding,
            "reference_points": model.encoder.get_reference_points(image.shapes, ratios, ids.device),
            "text_self_attention_masks": ~same_phrase,
            "text_position_ids": places,
            **image.layout(),
        }
        for layer in model.encoder.layers:
            # Recomputed on the way back: at full size, one layer's activations take gigabytes.
            cells, words = checkpoint(layer, cells, text_features=words, use_reentrant=False, **fixed)[0]
        return Pyramid(cells.float(), image.positions, image.shapes), words.float()

    def encoder_outputs(self, image: Pyramid, words: Tensor) -> QueryOutputs:
        """The outputs of the cells that best match any word. The model's own queries start at these boxes."""
        model = self.net.model
        with runtime.autocast("fp32"):
            cells, priors = model.generate_encoder_output_proposals(image.cells, image.unpadded()[0], image.shapes)
            logits = _token_logits(model.encoder_output_class_embed, cells, words)
            best = logits.amax(1).topk(min(self.config.num_queries, len(logits))).indices
            boxes = model.encoder_output_bbox_embed(cells[0, best]) + priors[0, best]
        return QueryOutputs(logits[best], boxes.sigmoid())

    @torch.no_grad()
    def boxes_at(self, points: Tensor, features: Tensor, level: int) -> Tensor:
        """The first guess [j, 4] that one scale would make at points [j, 2], with features [j, d]."""
        model = self.net.model
        priors = torch.cat([points, torch.full_like(points, min(0.05 * 2**level, 0.9))], dim=1)
        with runtime.autocast("fp32"):
            shifts: Tensor = model.encoder_output_bbox_embed(model.enc_output_norm(model.enc_output(features)))
        return (priors.logit(1e-5) + shifts).sigmoid()

    def decode(self, image: Pyramid, words: Tensor, starts: Tensor, prompts: Tensor) -> list[QueryOutputs]:
        """Each layer's outputs, from the boxes `starts`: the model's own queries, then `prompts` [p, d]."""
        own = len(starts) - len(prompts)
        queries = torch.cat([self.net.model.query_position_embeddings.weight[:own], prompts.float()])
        mask = torch.zeros(len(queries), len(queries), device=queries.device)
        mask[:own, own:] = -torch.inf  # so prompts can add detections, but never change the model's own
        decoded = self.net.model.decoder(
            inputs_embeds=queries[None],
            reference_points=starts[None],
            self_attn_mask=mask,
            vision_encoder_hidden_states=image.cells,
            text_encoder_hidden_states=words,
            valid_ratios=image.unpadded()[1],
            return_dict=True,
            **image.layout(),
        )
        states = decoded.intermediate_hidden_states[0].float()
        references = [starts, *decoded.intermediate_reference_points[0, :-1]]
        heads = zip(states, references, self.net.class_embed, self.net.bbox_embed, strict=True)
        with runtime.autocast("fp32"):  # in bf16, scores would tie and boxes would snap to a coarse grid
            return [
                QueryOutputs(_token_logits(classify, state[None], words), (box.logit(1e-5) + move(state)).sigmoid())
                for state, box, classify, move in heads
            ]


def _token_logits(head: nn.Module, states: Tensor, words: Tensor) -> Tensor:
    """[q, t], less the padding that the head adds."""
    logits: Tensor = head(states, words, torch.ones_like(words[..., 0], dtype=torch.bool))
    return logits[0, :, : words.shape[1]]
