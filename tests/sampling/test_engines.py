from unittest import mock

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from demur.errors import ModelError
from demur.sampling import Sampler, SamplerOptions, load_sampler
from demur.sampling.compiling import mask_network, torch_engine
from demur.sampling.folding import FoldedConv, FoldedLinear
from demur.sampling.graph import split_network
from demur.sampling.masks import draw_masks
from sampling_cases import CASES, build_case, dropout_on, loop_of_whole_passes, pooled

T, SEED = 7, 3
CPU = torch.device("cpu")


def load(network, shape, engine="split", **options):
    options = SamplerOptions(device="cpu", engine=engine, **options)
    return load_sampler(lambda: network, shape, samples=T, seed=SEED, features=True, identity="a", options=options)


def resampled(sampler, **changes):
    return Sampler(sampler.engine, sampler.anatomy, **{"samples": T, "seed": SEED, "device": CPU} | changes)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    """Tracing takes seconds, so the torch engine gets the very split that was made for ONNX Runtime."""
    network, inputs = build_case(request.param)
    splits = []

    def split_and_keep(masked, example):
        splits.append(split_network(masked, example))
        return splits[0]

    with mock.patch("demur.sampling.compiling.split_network", split_and_keep):
        fast = load(network, inputs.shape[1:])
    return network, inputs, fast, *splits


def test_each_engine_equals_a_loop_of_whole_passes(case):
    network, inputs, fast, traced = case
    expected = loop_of_whole_passes(network, inputs, draw_masks(fast.anatomy.sites, SEED, 0, T))
    masked = mask_network(network, inputs, features=True)
    split = Sampler(torch_engine(masked, inputs, lambda: traced), masked.anatomy, samples=T, seed=SEED, device=CPU)
    samplers = [fast, split, load(network, inputs.shape[1:], "replicate")]

    assert [sampler.engine.name for sampler in samplers] == ["onnx", "split", "replicate"]
    assert expected.std(0).min() > 1e-3
    for sampler in samplers:
        assert_close(sampler(inputs).outputs, expected, atol=1e-4, rtol=0)
        assert_close(sampler(inputs).features, fast(inputs).features, atol=1e-4, rtol=1e-4)


def test_moments_agree_with_torchs_own_dropout(case):
    network, inputs, fast, _ = case
    count = 1500
    ours = resampled(fast, samples=count)(inputs[:1]).outputs[:, 0]
    torch.manual_seed(1)
    with torch.no_grad():
        theirs = torch.cat([dropout_on(network)(inputs[:1].repeat(count // 5, 1, 1, 1)) for _ in range(5)])
    network.eval()

    standard_error = ((ours.var(0) + theirs.var(0)) / count).sqrt()
    assert ((ours.mean(0) - theirs.mean(0)).abs() < 4.5 * standard_error).all()
    assert_close(ours.var(0), theirs.var(0), rtol=0.25, atol=0)


def test_chunks_batches_and_t_change_no_sample(case):
    _, inputs, fast, _ = case
    whole = fast(inputs).outputs
    one_row, three_rows = resampled(fast, memory_budget=1), resampled(fast)
    three_rows.max_rows = 3

    assert one_row.kept_masks is None
    for found in (
        one_row(inputs).outputs,
        three_rows(inputs).outputs,
        torch.cat([fast(row).outputs for row in inputs.split(1)], dim=1),
        resampled(fast, samples=2 * T)(inputs).outputs[:T],
    ):
        assert_close(found.softmax(-1), whole.softmax(-1), atol=1e-5, rtol=0)


def test_without_dropout_is_the_plain_pass(case):
    network, inputs, fast, _ = case
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(nn.functional, "dropout", lambda x, *_, **__: x)
        assert_close(fast.without_dropout(inputs), network(inputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "folded"), [("four-block-cnn", FoldedLinear), ("bayesian-cnn", FoldedConv), ("residual", type(None))]
)
def test_which_first_masks_fold(name, folded):
    network, inputs = build_case(name)
    assert type(split_network(mask_network(network, inputs, features=False), inputs).sampled.folded) is folded


def test_running_out_of_memory_retries_in_smaller_chunks():
    network, inputs = build_case("residual")
    sampler = load(network, inputs.shape[1:], "replicate")
    expected = sampler(inputs).outputs

    def allocate_too_much_beyond_two_rows(layer, args):
        if len(args[0]) > 2:
            torch.empty(2**60, dtype=torch.uint8)

    network.register_forward_pre_hook(allocate_too_much_beyond_two_rows)
    assert_close(sampler(inputs).outputs, expected, atol=1e-5, rtol=0)


class Branching(nn.Sequential):
    def forward(self, x):
        return super().forward(x if x.min() >= 0 else -x)


def test_a_network_that_cannot_be_exported_is_replicated_with_a_warning(caplog):
    sampler = load(Branching(nn.Dropout(0.5), nn.Linear(6, 2)), (6,))
    assert sampler.engine.name == "replicate"
    assert "Replicating its input" in caplog.text


class Noisy(nn.Sequential):
    def forward(self, x):
        return super().forward(x + torch.rand_like(x))


def deaf_head():
    head = nn.Linear(6, 2)
    nn.init.zeros_(head.weight)
    return nn.Sequential(nn.Dropout(0.5), head)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (nn.Linear(6, 2), "no dropout"),
        (nn.Sequential(nn.Dropout(0.0), nn.Linear(6, 2)), "no dropout"),
        (deaf_head(), "do not vary"),
        (Noisy(nn.Dropout(0.5), nn.Linear(6, 2)), "depends on chance"),
        (nn.Sequential(nn.Dropout(0.5), nn.Linear(7, 2)), "fails on inputs"),
    ],
)
def test_networks_that_would_mislead_are_refused(network, cause):
    with pytest.raises(ModelError, match=cause):
        load(network, (6,), "replicate")


def test_the_cache_spares_the_network_and_survives_damage(tmp_path, caplog):
    network, inputs = build_case("windows")
    first = load(network, inputs.shape[1:], cache_dir=tmp_path)(inputs).outputs
    assert torch.equal(load(None, inputs.shape[1:], cache_dir=tmp_path)(inputs).outputs, first)

    [entry] = tmp_path.iterdir()
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)
    assert torch.equal(load(network, inputs.shape[1:], cache_dir=tmp_path)(inputs).outputs, first)

    assert torch.equal(load(network, inputs.shape[1:], cache_dir=entry / "unwritable")(inputs).outputs, first)
    assert "each start will compile" in caplog.text


@pytest.mark.parametrize(("padding", "kernel", "side"), [(0, 3, 9), (1, 3, 7), ((2, 0), (5, 2), 8)])
def test_a_fold_includes_the_pool_after_it(padding, kernel, side):
    network, inputs = pooled(padding, kernel).eval(), torch.rand(3, 3, side, side)
    network(inputs)
    masked = mask_network(network, inputs, features=False)
    engine, masks = torch_engine(masked, inputs), draw_masks(masked.anatomy.sites, 0, 0, T)
    assert engine.sampled.folded.pool
    assert_close(engine(inputs, [masks]).outputs, loop_of_whole_passes(network, inputs, masks), atol=1e-5, rtol=0)
