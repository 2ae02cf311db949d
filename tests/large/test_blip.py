import pytest
import torch

from owd_core.pretrained.blip import BlipMatcher

pytestmark = pytest.mark.large
CAPTION, SPAN = "kind1 kind2 ab kind3", (12, 14)  # [ENC] kind1 kind2 a ##b kind3 [SEP]


@pytest.fixture
def matcher(tiny):
    return BlipMatcher(tiny("matcher"), "fp32")


def test_the_map_matches_finite_differences_of_the_librarys_score(matcher, picture):
    image, model = picture((400, 100), (300, 0, 400, 50)), matcher.model.double()
    found = matcher(image, CAPTION, [SPAN])
    inputs = matcher.processor(image, CAPTION, return_tensors="pt").to(model.device)
    inputs["input_ids"][0, 0] = 30523  # [ENC], the last row of BLIP's word table, where the processor puts [CLS]
    seen = []

    def logits(at=(0, 0, 0, 0), by=0.0):
        def nudge(_, __, attention):
            seen.append(attention.clone())
            attention[at] += by

        with matcher.attention.dropout.register_forward_hook(nudge):
            return model(inputs["input_ids"], inputs["pixel_values"]).itm_score[0]

    assert found.match.item() == pytest.approx(logits().softmax(0)[1].item())
    assert found.maps.max() > 0
    for row, column in [divmod(int(found.maps.argmax()), 8), (0, 0), (1, 6), (6, 1), (7, 7)]:
        places = [(0, head, token, 1 + 8 * row + column) for head in (0, 1) for token in (3, 4)]
        slopes = [(logits(at, 1e-5) - logits(at, -1e-5))[1] / 2e-5 for at in places]
        expected = sum(seen[0][at] * slope.clamp(min=0) for at, slope in zip(places, slopes, strict=True)) / 2
        assert found.maps[0, row, column].item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("words", [200, 700])
def test_the_last_word_of_a_long_caption_is_mapped(matcher, picture, words):
    image, caption, tail = (picture((64, 64), (0, 0, 30, 30)), "kind1 " * words + "kind9", "kind1 " * 32 + "kind9")
    found = matcher(image, caption, [(len(caption) - 5, len(caption)), (0, 5)])
    alone = matcher(image, tail, [(len(tail) - 5, len(tail))])
    assert found.maps[0].max() > 0
    torch.testing.assert_close(found.maps[0], alone.maps[0], rtol=1e-3, atol=1e-8)
    assert not torch.equal(found.maps[0], found.maps[1])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_it_needs_no_gradient_mode_and_forgets_the_last_image(tiny, picture, precision):
    matcher = BlipMatcher(tiny("matcher"), precision)
    with torch.inference_mode():
        red, blue = (matcher(picture((64, 64), colour=colour), CAPTION, [SPAN]) for colour in ("red", "blue"))
    assert red.maps.dtype == torch.float32 and red.maps.min() >= 0
    assert not torch.equal(red.maps, blue.maps)
    assert matcher(picture((64, 64)), CAPTION, []).maps.shape == (0, 8, 8)
