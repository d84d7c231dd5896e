"""`make gpu` runs these. They need only torch, torchvision, timm, NumPy and pytest."""

import pytest
import torch
from torch.testing import assert_close

from demur.networks import BayesianMLP
from demur.sampling import MCDropoutInference, SamplerOptions, class_moments, load_sampler
from demur.sampling.masks import draw_masks
from sampling_cases import CASES, build_case, loop_of_whole_passes
from stand_in_gpu import needs_a_gpu

pytestmark = needs_a_gpu

T = 7


def on_gpu(network, inputs, precision="float32", **options):
    options = SamplerOptions(device="cuda", **options)
    return load_sampler(lambda: network, inputs.shape[1:], samples=T, precision=precision, options=options)


@pytest.mark.parametrize("options", [{}, {"engine": "replicate"}, {"memory_budget": 1}], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_cuda_equals_the_cpu(name, options, caplog):
    network, inputs = build_case(name)
    sampler = on_gpu(build_case(name)[0], inputs, **options)
    expected = loop_of_whole_passes(network, inputs, draw_masks(sampler.anatomy.sites, 0, 0, T))

    assert "Cannot" not in caplog.text
    for rows in ([0], [0, 1, 2], [2, 1] * 10):  # a recorded batch size, a padded one, and one beyond them
        outputs = sampler(inputs[rows]).outputs
        assert outputs.is_cuda
        assert_close(outputs.cpu(), expected[:, rows], atol=1e-4, rtol=0)
        for found, wanted in zip(class_moments(outputs).to_host(), class_moments(expected[:, rows]), strict=True):
            assert_close(found, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_lower_precision_is_close_and_leaves_torchs_settings(precision):
    network, inputs = build_case("four-block-cnn")
    before = torch.backends.cudnn.allow_tf32
    exact, rough = (class_moments(on_gpu(network, inputs, kind)(inputs).outputs) for kind in ("float32", precision))
    assert_close(rough.mean, exact.mean, atol=2e-2, rtol=0)
    assert torch.backends.cudnn.allow_tf32 == before


def test_the_library_follows_the_model_to_the_gpu():
    model, x = BayesianMLP(3, 2), torch.rand(4, 3)
    mc = MCDropoutInference(model)
    on_cpu = mc(x).samples
    model.cuda()
    assert mc(x).samples.is_cuda
    assert_close(mc(x).samples.cpu(), on_cpu, atol=1e-4, rtol=0)
