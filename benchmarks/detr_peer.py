"""The peer of `race.py`: DETR, fine-tuned with transformers for a fixed time.

It is given what makes DETR quickest to adapt on a CPU: bf16, folded batch norms, batches of one shape, mirroring,
auxiliary losses, a class layer that starts from the pretrained "no object" score, and a schedule that ends on time.
With `frozen`, the ResNet sees each photo once, and the time goes to the transformer.
"""

import random
import time
from collections import defaultdict
from dataclasses import dataclass

import torch
from PIL import Image, ImageOps
from torchvision.ops import box_convert
from torchvision.transforms.functional import normalize, to_tensor
from transformers import DetrForObjectDetection

from owd_core.data.images import open_photo
from owd_core.data.records import Detections
from owd_core.pretrained import runtime, weights
from owd_core.pretrained.pixels import fit
from owd_core.pretrained.shortcuts import fold_norms


@dataclass(frozen=True)
class Settings:
    frozen: bool = True
    learning_rate: float = 3e-4
    batch_size: int = 4
    cells: int = 475  # of 32 pixels


def in_fp32(forward):
    return torch.autocast("cpu", enabled=False)(lambda states: forward(states.float()))


class Peer:
    def __init__(self, reference, workspace, names, settings):
        self.workspace, self.names, self.settings = workspace, names, settings
        self.model = model = DetrForObjectDetection.from_pretrained(weights.resolve(reference), auxiliary_loss=True)
        old, new = model.class_labels_classifier, torch.nn.Linear(model.config.d_model, len(names) + 1)
        with torch.no_grad():
            new.weight.zero_(), new.bias.zero_()
            new.weight[-1], new.bias[-1] = old.weight[-1] - old.weight[:-1].mean(0), old.bias[-1] - 7
        model.class_labels_classifier, model.config.num_labels = new, len(names)
        self.resnet, self.inputs = model.model.backbone.model, {}
        fold_norms(self.resnet)
        for name, parameter in self.resnet.named_parameters():
            parameter.requires_grad_(not settings.frozen and name.startswith(("layer2", "layer3", "layer4")))
        for head in (model.class_labels_classifier, model.bbox_predictor):  # bf16 would round a box to 3 pixels
            head.forward = in_fp32(head.forward)
        if settings.frozen:
            model.model.backbone.forward = lambda features, mask: [(features, mask.bool())]

    def size(self, photo):
        return fit(Image.new("1", (photo.width, photo.height)), self.settings.cells, 32)

    def input(self, photo, mirrored):
        if (photo.sha, mirrored) not in self.inputs:
            image = open_photo(self.workspace, photo)
            image = (ImageOps.mirror(image) if mirrored else image).resize(self.size(photo))
            pixels = normalize(to_tensor(image), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))[None]
            self.inputs[photo.sha, mirrored] = self.resnet(pixels)[-1] if self.settings.frozen else pixels.bfloat16()
        return self.inputs[photo.sha, mirrored]

    def label(self, sample, mirrored):
        boxes = torch.tensor(sample.boxes) / torch.tensor([sample.photo.width, sample.photo.height] * 2)
        boxes = box_convert(boxes, "xyxy", "cxcywh")
        if mirrored:
            boxes[:, 0] = 1 - boxes[:, 0]
        return {"boxes": boxes, "class_labels": torch.tensor([*map(self.names.index, sample.labels)]).long()}

    def batches(self, samples):
        while True:
            shapes = defaultdict(list)
            for sample in random.sample(samples, len(samples)):
                alike = shapes[self.size(sample.photo)]
                alike.append((sample, random.random() < 0.5))
                if len(alike) == self.settings.batch_size:
                    yield alike
                    alike.clear()

    def train(self, samples, seconds):
        start, groups = time.perf_counter(), defaultdict(list)
        for name, parameter in self.model.named_parameters():
            groups[0.1 if "backbone" in name else 10 if "class_labels" in name else 1].append(parameter)
        optimiser = torch.optim.AdamW(
            [{"params": group, "share": share} for share, group in groups.items()], weight_decay=1e-4, fused=True
        )
        batches, steps = self.batches(samples), 0
        while (done := (time.perf_counter() - start) / seconds) < 1:
            batch, steps = next(batches), steps + 1
            for group in optimiser.param_groups:
                group["lr"] = self.settings.learning_rate * group["share"] * min(1, 30 * done, 2 * (1 - done))
            with runtime.autocast(runtime.best_precision()):
                inputs = torch.cat([self.input(sample.photo, mirrored) for sample, mirrored in batch])
                loss = self.model(inputs, labels=[self.label(*item) for item in batch]).loss
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
            optimiser.step()
        return steps

    @torch.no_grad()
    def detect(self, photo):
        with runtime.autocast(runtime.best_precision()):
            output = self.model(self.input(photo, mirrored=False))
        scores, pairs = output.logits[0].float().softmax(1)[:, :-1].flatten().topk(100)
        boxes = box_convert(output.pred_boxes[0].float()[pairs // len(self.names)], "cxcywh", "xyxy")
        labels = tuple(self.names[label] for label in (pairs % len(self.names)).tolist())
        return Detections((boxes * torch.tensor([photo.width, photo.height] * 2)).numpy(), scores.numpy(), labels)
