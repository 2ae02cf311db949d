import pytest
import torch
import transformers as hf

from benchmarks.random_models import TINY, build, save
from owd_core.pretrained.patches import PatchEncoder

pytestmark = pytest.mark.large


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("model_class", "options"),
    [
        ("Dinov2Model", {"patch_size": 14}),
        ("Dinov2Model", {"patch_size": 14, "use_swiglu_ffn": True}),
        ("Dinov2WithRegistersModel", {"patch_size": 14, "num_register_tokens": 4}),
        ("DINOv3ViTModel", {"patch_size": 16, "num_register_tokens": 4}),
    ],
)
def test_the_grid_lines_up_with_the_image(tmp_path, picture, model_class, options, precision):
    model_class = getattr(hf, model_class)
    model = build(model_class, model_class.config_class(**TINY, **options))
    encoder = PatchEncoder(save(tmp_path, model), 64, precision)
    for size, box, shape in [((400, 100), (375, 75, 400, 100), (4, 16)), ((100, 400), (75, 375, 100, 400), (16, 4))]:
        marked, blank = encoder([picture(size, box), picture(size, colour="grey")])
        assert marked.grid.shape == marked.detail.shape == (*shape, 32)
        assert torch.linalg.norm((marked.grid - blank.grid).float(), dim=2).argmax() == 63  # the far corner
