import json
import shutil

import open_clip
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from owd_core.errors import OwdError
from owd_core.pretrained import open_clip as adapter
from owd_core.pretrained.open_clip import OpenClipEmbedder
from owd_core.pretrained.teacher import Teacher

pytestmark = pytest.mark.large
CHECKPOINT, TEMPLATES = "open_clip_model.safetensors", ("a photo of a {}.", "art of the {}.")


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))


def test_a_clip_gives_the_librarys_vectors(tmp_path, picture):
    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "patch_size": 16, "width": 64, "layers": 1},
        "text_cfg": {"width": 16, "heads": 2, "layers": 1},
    }
    model = open_clip.CLIP(**config).eval().requires_grad_(False)
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(model.state_dict(), tmp_path / CHECKPOINT)
    embedder, image = OpenClipEmbedder(str(tmp_path), "fp32", TEMPLATES), picture((50, 40), (0, 0, 20, 20))

    def close(ours, theirs):
        torch.testing.assert_close(ours[0], F.normalize(theirs.mean(0), dim=0), rtol=1e-3, atol=1e-3)

    def encode(texts):
        return model.encode_text(open_clip.tokenize(texts), normalize=True)

    close(embedder.texts(["kitchen"]), encode(["kitchen"]))
    close(embedder.names(["cat", "dog"]), encode([each.format("cat") for each in TEMPLATES]))
    close(embedder.images([image]), model.encode_image(open_clip.image_transform(32, False)(image)[None]))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_siglip_gives_unit_vectors_whatever_the_batch(tiny, picture, precision):
    embedder = OpenClipEmbedder(tiny("embedder"), precision, TEMPLATES)
    names = embedder.names([f"kind{number}" for number in range(40)])  # more prompts than one batch holds
    vectors = torch.cat([names, embedder.texts(["", "安全帽 " * 500]), embedder.images([picture((400, 100))])])
    torch.testing.assert_close(vectors.norm(dim=1), torch.ones(43), atol=1e-3, rtol=0)
    assert (names - embedder.names(["kind39"])).norm(dim=1).argmin() == 39
    assert embedder.names([]).shape == embedder.images([]).shape == (0, embedder.dim)


def test_names_are_embedded_in_batches_and_only_once(tiny, monkeypatch):
    batches, encode = [], adapter.encode_texts
    monkeypatch.setattr(adapter, "encode_texts", lambda *given: batches.append(given[2]) or encode(*given))
    names = [f"kind{number}" for number in range(24)]
    first, second = (OpenClipEmbedder(tiny("embedder"), "fp32", TEMPLATES[:1]).names(names) for _ in range(2))
    assert torch.equal(first, second) and len(batches) <= 3


def test_the_teacher_is_the_librarys_image_tower(tiny, picture):
    image, reference = picture((160, 160), (0, 0, 60, 90)), tiny("embedder")
    teacher = Teacher(reference, 100, "fp32")
    [(values, whole)] = teacher([image])
    torch.testing.assert_close(
        whole.float(), OpenClipEmbedder(reference, "fp32", TEMPLATES).images([image])[0], atol=2e-3, rtol=0
    )

    teacher.model.attn_pool.q.weight.zero_(), teacher.model.attn_pool.q.bias.zero_()  # even attention is a plain mean
    region = teacher.regions(values.float().mean((0, 1))[None].to(teacher.model.pos_embed.device))
    torch.testing.assert_close(region[0].cpu(), teacher([image])[0][1].float(), atol=2e-3, rtol=0)


def test_missing_weights_never_give_a_random_model(tiny, tmp_path):
    folder = shutil.copytree(tiny("embedder"), tmp_path / "model")
    state = load_file(folder / CHECKPOINT)
    del state["text.token_embedding.weight"]
    save_file(state, folder / "model.safetensors")
    (folder / CHECKPOINT).unlink()
    with pytest.raises(OwdError, match=CHECKPOINT):
        OpenClipEmbedder(str(folder), "fp32", TEMPLATES).texts(["cat"])
    (folder / "model.safetensors").rename(folder / CHECKPOINT)
    with pytest.raises(OwdError, match="token_embedding"):
        OpenClipEmbedder(str(folder), "fp32", TEMPLATES).texts(["cat"])
