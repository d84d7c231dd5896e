import math
import statistics

import pytest
import torch

from demur.runtime.anatomy import Site
from demur.runtime.moments import moments_with
from demur.sampling import class_moments
from demur.sampling.masks import draw_masks
from demur.sampling.moments import Moments


def test_masks_are_pinned():
    """If this fails, every stored certificate describes another model. Fix the code, not the test."""
    half, quarter = Site(0.5, (12,), 0), Site(0.25, (12,), 0)
    assert draw_masks([half], 0, 0, 2)[0].flatten().tolist() == [2 * int(bit) for bit in "100011111110101011000011"]
    assert (draw_masks([half, quarter], 7, 0, 1)[1][0] > 0).tolist() == [bit == "1" for bit in "100011111100"]


def test_a_mask_depends_only_on_seed_site_and_t():
    sites = [Site(0.3, (4, 5), 0), Site(0.3, (4, 5), 0)]
    early, late = draw_masks(sites, 1, 0, 10), draw_masks(sites, 1, 6, 50)
    assert torch.equal(early[1][6:], late[1][:4])
    assert not torch.equal(early[0], early[1])
    assert not torch.equal(early[0], draw_masks(sites, 2, 0, 10)[0])


def entropy(weights):
    return -sum(weight / sum(weights) * math.log(weight / sum(weights)) for weight in weights)


ACTIVATIONS = {
    "softmax": lambda row: [math.exp(z) / sum(map(math.exp, row)) for z in row],
    "sigmoid": lambda row: [1 / (1 + math.exp(-z)) for z in row],
    "none": lambda row: row,
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_moments_match_plain_python(activation):
    outputs = torch.rand(9, 2, 4, generator=torch.Generator().manual_seed(0))
    moments = class_moments(outputs, activation)
    on_a_gpu = Moments(*moments_with(torch, outputs.double(), activation))
    torch.testing.assert_close(on_a_gpu, moments)
    for image in range(2):
        draws = [ACTIVATIONS[activation](row) for row in outputs[:, image].tolist()]
        columns = list(zip(*draws, strict=True))
        total = entropy([sum(draw[c] / sum(draw) for draw in draws) for c in range(4)])
        assert moments.mean[image].tolist() == pytest.approx([statistics.mean(column) for column in columns])
        assert moments.variance[image].tolist() == pytest.approx([statistics.pvariance(column) for column in columns])
        assert moments.entropy[image] == pytest.approx(total)
        assert moments.mutual_information[image] == pytest.approx(total - statistics.mean(map(entropy, draws)))


def test_variance_survives_where_float32_softmax_saturates():
    logits = torch.tensor([[[18.0, 0.0]], [[20.0, 0.0]]])
    assert logits.softmax(-1)[:, 0, 0].tolist() == [1, 1]
    expected = ((math.exp(-18) - math.exp(-20)) / 2) ** 2
    assert class_moments(logits).variance[0, 0] == pytest.approx(expected, rel=1e-4, abs=0)
