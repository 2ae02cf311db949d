import pytest
import torch
from PIL import Image

from benchmarks import random_models
from owd_core.pretrained.prompting import CAPTION_REQUEST, JSON_REQUEST, PLACE_REQUEST, trial_image
from owd_core.pretrained.vlm import VlmCaptioner


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a role's tiny model, built on first use."""
    root = tmp_path_factory.mktemp("tiny")

    def folder(role):
        return str(root / role) if (root / role).exists() else getattr(random_models, role)(root / role)

    return folder


@pytest.fixture(scope="session")
def picture():
    """Makes a grey image with a coloured box on it."""

    def draw(size, box=None, colour="red"):
        image = Image.new("RGB", size, "grey")
        image.paste(colour, box or (0, 0, *size))
        return image

    return draw


@pytest.fixture
def teach_captioner(tmp_path):
    """Makes the folder of a tiny Qwen3-VL that gives each image's answer, as a single token, to any question.

    The first answer is also that for the trial image.
    """

    def teach(images, answers, max_names):
        questions = JSON_REQUEST.format(max_names=max_names), PLACE_REQUEST, CAPTION_REQUEST
        processor = random_models.qwen_processor((*questions, *answers))
        model = random_models.qwen(processor)
        untaught = random_models.save(tmp_path / "untaught", model, processor)
        prompt = VlmCaptioner(untaught, "fp32", max_names).prompt
        texts = [f"{prompt(question)}{answer}<|im_end|>" for question in questions for answer in answers]
        texts.append(texts[0])
        images = [*images] * len(questions) + [trial_image()]
        batch = processor(images=images, text=texts, padding=True, padding_side="left", return_tensors="pt")
        labels = batch.to(model.device)["input_ids"].clone()
        labels[:, :-2] = -100
        optimiser = torch.optim.Adam(model.parameters(), 0.005)
        for _ in range(60):
            optimiser.zero_grad()
            model(**batch, labels=labels).loss.backward()
            optimiser.step()
        return random_models.save(tmp_path / "taught", model, processor)

    return teach
