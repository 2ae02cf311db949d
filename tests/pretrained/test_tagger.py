import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from benchmarks.random_models import TINY, build, save
from owd_core.errors import OwdError
from owd_core.pretrained.tagger import Tagger

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 200, 3), np.uint8))
GREY = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def vit():
    labels = dict(enumerate(f"tag{number}, synonym" for number in range(50)))
    config = hf.ViTConfig(image_size=32, patch_size=8, id2label=labels, initializer_range=0.5, **TINY)
    return build(hf.ViTForImageClassification, config)


def test_the_tags_are_those_of_the_librarys_processor_and_model(tmp_path):
    model, processor = vit(), hf.ViTImageProcessor(size={"height": 32, "width": 32}, **GREY)
    photo = PHOTO.resize((32, 32))
    best = model(**processor(photo, return_tensors="pt").to(model.device)).logits[0].topk(10).indices
    [scene] = Tagger(save(tmp_path, model, processor), "fp32", 10)([photo])
    assert scene.names == tuple(f"tag{number}" for number in best.tolist())


@pytest.mark.parametrize(
    "processor",
    [
        hf.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875, resample=3, **GREY),
        hf.BitImageProcessor(size={"shortest_edge": 40}, crop_size={"height": 32, "width": 32}, **GREY),
    ],
    ids=["crop_pct", "crop_size"],
)
def test_the_whole_photo_is_seen_where_the_processor_would_crop(tmp_path, processor):
    pixels = Tagger(save(tmp_path, vit(), processor), "fp32", 10).pixels([PHOTO])
    whole = torch.tensor(np.array(PHOTO.resize((32, 32), Image.Resampling.BICUBIC))).permute(2, 0, 1)
    torch.testing.assert_close(pixels[0], whole / 127.5 - 1)


def test_a_folder_with_no_processor_is_refused(tmp_path):
    with pytest.raises(OwdError, match="Save the model's processor"):
        Tagger(save(tmp_path, vit()), "fp32", 10)
