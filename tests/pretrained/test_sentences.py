import os
import shutil
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

from benchmarks.random_models import TINY, bert_tokenizer, build, save
from owd_core.errors import OwdError
from owd_core.pretrained import weights
from owd_core.pretrained.sentences import SentenceEmbedder

MINILM = "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
TEXTS = ["kind1", "kind2 kind3 ab", "kind4 " * 200 + "kind5"]


@pytest.fixture
def projected(tmp_path):
    """The folder of a model that takes its first token, and projects it to 8 dimensions."""
    bert = save(tmp_path / "bert", build(hf.BertModel, hf.BertConfig(vocab_size=2048, **TINY)), bert_tokenizer())
    modules = [Transformer(bert), Pooling(32, "cls"), Dense(32, 8)]
    SentenceTransformer(modules=modules, device="cpu").save(str(tmp_path / "model"), create_model_card=False)
    return tmp_path / "model"


def test_a_model_and_its_copy_pool_and_project_as_its_files_say(projected, tmp_path):
    tokens = hf.AutoTokenizer.from_pretrained(projected)(TEXTS[:2], padding=True, return_tensors="pt")
    first = hf.BertModel.from_pretrained(projected)(**tokens).last_hidden_state[:, 0]
    dense = load_file(projected / "2_Dense/model.safetensors")
    expected = F.normalize(F.linear(first, dense["linear.weight"], dense["linear.bias"]).tanh(), dim=1)
    weights.copy(str(projected), tmp_path / "copy")
    for folder in (projected, tmp_path / "copy"):
        embedder = SentenceEmbedder(str(folder))
        assert embedder.dim == 8
        torch.testing.assert_close(embedder.texts(TEXTS[:2]), expected)


def test_a_folders_revision_covers_its_modules(projected):
    pinned = weights.pin(str(projected))
    pooling = projected / "1_Pooling/config.json"
    pooling.write_text(pooling.read_text().replace('"cls"', '"max"'))
    with pytest.raises(OwdError, match="are not revision"):
        weights.resolve(pinned)


def test_a_folder_that_was_pinned_without_its_modules_still_opens(projected, tmp_path):
    bare = shutil.copytree(projected, tmp_path / "bare", ignore=shutil.ignore_patterns("[0-9]_*"))
    revision = weights.pin(str(bare)).rpartition("@")[2]
    assert weights.resolve(f"{projected}@{revision}") == projected


@pytest.mark.parametrize(("pickled", "message"), [(True, "pickled"), (False, "cannot load")])
def test_a_module_without_safetensors_is_refused(projected, pickled, message):
    dense = projected / "2_Dense/model.safetensors"
    if pickled:
        torch.save(load_file(dense), dense.with_name("pytorch_model.bin"))
    dense.unlink()
    with pytest.raises(OwdError, match=message):
        SentenceEmbedder(str(projected))


@pytest.fixture
def old_download(tmp_path):
    """MiniLM in a hub cache as release 0.1.0 left it, with no module folders."""
    snapshot = weights.resolve(MINILM)
    repository = snapshot.parents[1]
    ignored = shutil.ignore_patterns("blobs", "[0-9]_*")
    shutil.copytree(repository, tmp_path / repository.name, copy_function=os.symlink, ignore=ignored)
    return tmp_path / snapshot.relative_to(repository.parent)


def test_minilm_gives_the_same_vectors_with_and_without_its_modules(old_download):
    whole, bare = SentenceEmbedder(MINILM), SentenceEmbedder(str(old_download))
    assert whole.pipeline is not None and bare.pipeline is None
    torch.testing.assert_close(whole.texts(TEXTS), bare.texts(TEXTS), rtol=0, atol=1e-6)


def test_an_old_download_is_still_found_offline(old_download, tmp_path):
    script = f"from owd_core.pretrained import weights; print(weights.resolve({MINILM!r}))"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=offline, text=True).strip() == str(old_download)
