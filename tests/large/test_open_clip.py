import json
import shutil

import open_clip
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from owd_core.errors import OwdError
from owd_core.pretrained.open_clip import CHECKPOINT, OpenClipEmbedder

pytestmark = pytest.mark.large


def test_a_clip_gives_the_librarys_vectors(tmp_path, picture):
    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "patch_size": 16, "width": 64, "layers": 1},
        "text_cfg": {"width": 16, "heads": 2, "layers": 1},
    }
    model = open_clip.CLIP(**config).eval().requires_grad_(False)
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(model.state_dict(), tmp_path / CHECKPOINT)
    embedder, image = OpenClipEmbedder(str(tmp_path), "fp32"), picture((50, 40), (0, 0, 20, 20))

    def close(ours, theirs):
        torch.testing.assert_close(ours[0], F.normalize(theirs.mean(0), dim=0), rtol=1e-3, atol=1e-3)

    def encode(texts):
        return model.encode_text(open_clip.tokenize(texts), normalize=True)

    close(embedder.texts(["kitchen"]), encode(["kitchen"]))
    close(embedder.names(["cat", "dog"]), encode([say("cat") for say in open_clip.SIMPLE_IMAGENET_TEMPLATES]))
    close(embedder.images([image]), model.encode_image(open_clip.image_transform(32, False)(image)[None]))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_siglip_gives_unit_vectors_whatever_the_batch(tiny, picture, precision):
    embedder = OpenClipEmbedder(tiny("embedder"), precision)
    names = embedder.names([f"kind{number}" for number in range(40)])  # more prompts than one batch holds
    vectors = torch.cat([names, embedder.texts(["", "安全帽 " * 500]), embedder.images([picture((400, 100))])])
    torch.testing.assert_close(vectors.norm(dim=1), torch.ones(43))
    assert (names - embedder.names(["kind39"])).norm(dim=1).argmin() == 39
    assert embedder.names([]).shape == embedder.images([]).shape == (0, embedder.dim)


def test_missing_weights_never_give_a_random_model(tiny, tmp_path):
    folder = shutil.copytree(tiny("embedder"), tmp_path / "model")
    state = load_file(folder / CHECKPOINT)
    del state["text.token_embedding.weight"]
    save_file(state, folder / "model.safetensors")
    (folder / CHECKPOINT).unlink()
    with pytest.raises(OwdError, match=CHECKPOINT):
        OpenClipEmbedder(str(folder), "fp32")
    (folder / "model.safetensors").rename(folder / CHECKPOINT)
    with pytest.raises(OwdError, match="token_embedding"):
        OpenClipEmbedder(str(folder), "fp32")
