import torch
import torch.nn.functional as F

from owd_core.alignment.corpus import Corpus
from owd_core.alignment.distillation import Distillation
from owd_core.alignment.v2l import V2L
from owd_core.data.records import Category


def test_v2l_starts_out_agreeing_with_the_teacher_on_names_that_the_fit_never_saw():
    torch.manual_seed(0)
    texts = F.normalize(torch.randn(300, 16) + 3, dim=1)  # a text model's vectors share a common part
    features = torch.randn(2000, 24)
    embeddings = F.normalize(features @ torch.randn(24, 16), dim=1)
    v2l = V2L(24, 16)
    v2l.word_mean.copy_(texts[:290].mean(0))
    distillation = Distillation(features, embeddings, texts[:290], v2l.words(texts[:290]))
    before = distillation.loss(v2l)
    distillation.initialise(v2l)
    ours, theirs = v2l(features) @ v2l.words(texts[290:]).T, embeddings @ texts[290:].T
    assert (ours.argmax(1) == theirs.argmax(1)).float().mean() > 0.7
    assert distillation.loss(v2l) < before / 10


def test_only_the_commonest_words_are_kept_besides_the_classes():
    corpus = Corpus([Category("cat"), Category("dog")])
    photos = {
        row: corpus.add([caption])
        for row, caption in enumerate(["a red cat on a lawn", "a lawn with a dog", "lawn and sky"])
    }
    kept = corpus.keep_commonest(photos, 1)
    assert [[corpus.texts[word] for word in words] for words in kept.values()] == [
        ["cat", "lawn"],
        ["lawn", "dog"],
        ["lawn"],
    ]
