import pytest

from owd_core.data.records import Scene
from owd_core.errors import OwdError
from owd_core.pretrained.vlm import VlmCaptioner

pytestmark = pytest.mark.large


def test_in_a_batch_a_bad_answer_costs_only_its_image(teach_captioner, picture):
    answers = {
        "red": '{"scene": "kitchen", "caption": "A cup.", "objects": ["cup"]}',
        "green": "I cannot help with that.",
        "blue": '{"scene": "sea", "caption": "A boat.", "objects": ["boat", "buoy"]}',
    }
    images = [
        picture(size, colour=colour) for size, colour in zip([(32, 32), (64, 32), (64, 96)], answers, strict=True)
    ]
    captioner = VlmCaptioner(teach_captioner(images, list(answers.values()), max_names=5), "bf16", 5)
    expected = [Scene("kitchen", "A cup.", ("cup",)), Scene(), Scene("sea", "A boat.", ("boat", "buoy"))]
    assert captioner(images) == expected
    assert [captioner([image])[0] for image in images] == expected
    assert captioner([picture((3000, 4)), images[0]])[1] == expected[0]


def test_a_model_that_takes_no_instructions_is_refused(tiny):
    with pytest.raises(OwdError, match="chat template"):
        VlmCaptioner(tiny("matcher"), "fp32", 5)
