"""What surrounds CUDA's own calls, run on a CPU. tests/cuda needs a GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from demur.errors import ModelError
from demur.runtime.sampler import is_out_of_memory
from demur.sampling.compiling import mask_network, torch_engine
from demur.sampling.cuda import Gpu, choose_device
from demur.sampling.engines import ReplicateEngine
from demur.sampling.precision import computing_in, guards_its_precision
from demur.sampling.replaying import CudaEngine
from demur.sampling.sampler import Sampler
from sampling_cases import build_case
from stand_in_gpu import StandIn


class Frozen(StandIn):
    def capture(self, run):
        return lambda: None, run()


class Failing(StandIn):
    def capture(self, run):
        raise RuntimeError("operation not permitted when stream is capturing")


class Full(StandIn):
    def capture(self, run):
        if not self.freed:
            raise RuntimeError("CUDA out of memory")
        return super().capture(run)


def recorded(gpu, **options):
    network, inputs = build_case("windows")
    masked = mask_network(network, inputs, features=False)
    plain, engine = ReplicateEngine(masked), CudaEngine(ReplicateEngine(masked), "float32", gpu)
    eager, sampler = (
        Sampler(each, masked.anatomy, samples=4, seed=0, device=inputs.device, **options) for each in (plain, engine)
    )
    engine.record(inputs.shape[1:], sampler.kept_masks, sampler.max_whole_batch)
    return sampler, eager, inputs


def test_the_stand_in_has_all_that_a_gpu_has():
    assert {name for name in vars(Gpu) if not name.startswith("_")} <= set(vars(StandIn))


def test_both_halves_of_a_split_use_the_batch_norm_that_reaches_cudnn():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.3), nn.BatchNorm2d(4, affine=False), nn.Flatten()]
    network, inputs = nn.Sequential(*layers), torch.rand(2, 3, 5, 5)
    network(inputs)  # so that the running statistics are not those of an identity
    engine = torch_engine(mask_network(network.eval(), inputs, features=False), inputs)
    assert engine.name == "split"  # so it gave what whole passes give
    for half in (engine.trunk, engine.sampled.rest):
        targets = [node.target for node in half.graph.nodes if "batch_norm" in str(node.target)]
        assert targets == [torch.ops.aten.batch_norm.default]


def test_threads_get_their_own_answers():
    sampler, eager, inputs = recorded(StandIn())
    assert sampler.engine.replays.recordings
    batches = [torch.rand_like(inputs) for _ in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for batch, draws in zip(batches, list(pool.map(sampler, batches)), strict=True):
            assert_close(draws.outputs, eager(batch).outputs)


@pytest.mark.parametrize("gpu", [Frozen, Failing])
def test_a_capture_that_fails_or_replays_wrongly_is_dropped_and_freed(gpu, caplog):
    sampler, eager, inputs = recorded(gpu())
    assert "Cannot record" in caplog.text
    assert sampler.engine.replays.gpu.freed
    assert_close(sampler(inputs).outputs, eager(inputs).outputs)


def test_a_capture_that_finds_no_memory_frees_some_and_tries_again():
    sampler, *_ = recorded(Full())
    assert sampler.engine.replays.recordings


def test_nothing_is_recorded_beyond_the_memory_budget():
    sampler, *_ = recorded(StandIn())
    sampler, *_ = recorded(StandIn(), memory_budget=sum(mask.nbytes for mask in sampler.kept_masks))
    assert sampler.engine.replays.recordings == {}


def test_a_users_precision_settings_are_overruled_and_then_restored(request):
    matmul, convolution = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    with computing_in("float32"):
        assert (matmul.fp32_precision, convolution.fp32_precision) == ("ieee", "ieee")
    assert (matmul.fp32_precision, convolution.fp32_precision) == ("tf32", "tf32")
    network, inputs = build_case("windows")
    assert torch_engine(mask_network(network, inputs, features=False), inputs).name == "split"


def test_threads_share_one_precision_and_take_turns_with_another():
    together = threading.Barrier(2, timeout=60)

    def setting_during(precision):
        with computing_in(precision, "cpu"):
            if precision != "tf32":
                together.wait()
            return torch.backends.cuda.matmul.fp32_precision

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(setting_during, ["float32", "float16"])) == ["ieee", "ieee"]
        with computing_in("float32"):
            other = pool.submit(setting_during, "tf32")
            with pytest.raises(TimeoutError):
                other.result(0.05)
            assert torch.backends.cuda.matmul.fp32_precision == "ieee"
        assert other.result() == "tf32"


def without_autocast(x):
    with torch.autocast("cpu", enabled=False):
        return x * x


@pytest.mark.parametrize(
    ("step", "guards"), [(torch.relu, False), (lambda x: x.float(), True), (without_autocast, True)]
)
def test_a_networks_own_float32_steps_are_noticed(step, guards):
    layer = nn.Linear(3, 3)
    assert guards_its_precision(lambda x: step(layer(x)), torch.rand(2, 3)) == guards


@pytest.mark.parametrize(
    "message", ["CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "cuDNN error: CUDNN_STATUS_ALLOC_FAILED"]
)
def test_each_form_of_out_of_memory_is_known(message):
    assert is_out_of_memory(RuntimeError(message))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no usable GPU")
def test_a_gpu_that_cannot_run_gets_one_line(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(ModelError, match="driver 580"):
        choose_device("cuda")
