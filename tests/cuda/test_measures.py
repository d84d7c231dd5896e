"""What a device measures, against NumPy. These need only torch, NumPy and pytest."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from demur.errors import ModelError
from demur.runtime.ensemble import EnsembleSampler
from demur.runtime.moments import class_moments, class_scores
from demur.sampling import SamplerOptions, cuda
from demur.sampling.loading import Plan
from demur.sampling.measuring import DeviceMeasurer, Member, Recipe
from demur.sampling.sampler import OnArrays
from demur.triage.familiarity import KnownData
from demur.triage.measures import measure
from demur.triage.views import sample_views
from stand_in_gpu import DEVICES, stand_in_unless_cuda

T, SHAPE, CLASSES = 19, (3, 8, 8), 4
SCALINGS = [((0.4, 0.5, 0.6), (0.2, 0.3, 0.4)), ((0.5,), (0.5,))]
IMAGES = np.random.default_rng(0).integers(0, 256, (21, *SHAPE), np.uint8)


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    stand_in_unless_cuda(request.param, monkeypatch)
    return request.param


def plan(seed, outputs):
    def build():
        torch.manual_seed(seed)
        trunk = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 140)]
        return nn.Sequential(*trunk, nn.Dropout(0.3), nn.Linear(140, outputs))

    return Plan(build, SHAPE, T, seed, features=True)


def normaliser(mean, std):
    mean, std = (np.array(values, np.float32).reshape(-1, 1, 1) for values in (mean, std))
    return lambda pixels: (pixels - mean) / std


def both(*, members=1, outputs=CLASSES, budget=None, **fields):
    """A measurer on the device, and the same steps in NumPy."""
    plans, options = [plan(seed, outputs) for seed in range(members)], {"engine": "replicate", "memory_budget": budget}
    pairs = list(zip(plans, SCALINGS, strict=False))
    on_host = [(normaliser(*scaling), OnArrays(each.on_cpu(SamplerOptions(**options)))) for each, scaling in pairs]
    sampler = EnsembleSampler(on_host, T)
    known = KnownData.fit(sampler(np.random.default_rng(1).random((20, *SHAPE), np.float32)).features, 0.3)
    recipe = Recipe(**{"input_shape": SHAPE, "samples": T, "classes": CLASSES, "known": known} | fields)

    def in_numpy(images):
        pixels = images / np.float32(255)
        raw, features = sample_views(sampler, pixels, recipe.views, T)
        scores = class_scores(np, raw, recipe.classes, recipe.activation, single_output=recipe.single_output)
        moments = class_moments(scores, recipe.activation)
        return measure(pixels, moments, features, recipe.known, takes_sharpness=recipe.takes_sharpness)

    on_gpu = SamplerOptions(device="cuda", **options)
    on_device = [Member(each.on_gpu("float32", on_gpu), *scaling) for each, scaling in pairs]
    return DeviceMeasurer(on_device, recipe, cuda.open_gpu("cuda")), in_numpy


def assert_same(found, expected, but=()):
    for name in set(found._fields) - set(but):
        np.testing.assert_allclose(
            getattr(found, name), getattr(expected, name), rtol=1e-4, atol=1e-5, err_msg=name, strict=True
        )


@pytest.mark.parametrize(
    "fields",
    [
        {"takes_sharpness": True},
        {"known": None},
        {"views": ("flip", "turn"), "takes_sharpness": True},
        {"views": ("turn",), "members": 2},
        {"outputs": 1, "classes": 2, "single_output": True, "activation": "sigmoid"},
        {"activation": "none"},  # these outputs are no probabilities
    ],
    ids=str,
)
def test_a_replay_measures_what_numpy_does(device, fields):
    measurer, in_numpy = both(**fields)
    # With no activation, entropy divides by a sum that may be near zero, which magnifies a GPU's rounding.
    is_unstable = device == "cuda" and fields.get("activation") == "none"
    unstable = ("entropy", "mutual_information") if is_unstable else ()
    assert set(measurer.replays.recordings) == {1, 2, 4, 8, 16}
    for rows in (1, 3, 21):  # a recorded batch size, a padded one, and one beyond them
        assert_same(measurer(list(IMAGES[:rows]), draws=True), in_numpy(IMAGES[:rows]), but=unstable)
    assert_same(measurer(list(IMAGES[:2] / np.float32(255)), draws=True), in_numpy(IMAGES[:2]), but=unstable)
    if fields.get("activation") == "none":
        assert not measurer(list(IMAGES), draws=False).are_probabilities.any()


def test_a_model_beyond_the_memory_budget_is_measured_without_graphs(device):
    measurer, in_numpy = both(views=("flip",), budget=1)
    assert not measurer.replays.recordings
    assert_same(measurer(list(IMAGES[:2]), draws=True), in_numpy(IMAGES[:2]))


def test_threads_get_their_own_measures_while_another_model_is_recorded(device, caplog):
    measurer, in_numpy = both(views=("flip",))
    batches = [IMAGES[start % 18 :][: 1 + start % 3] for start in range(2000 if device == "cuda" else 30)]
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda batch: measurer(list(batch), draws=False), batches)
        assert both()[0].replays.recordings  # and dropped again, as a reload drops the old version
        for batch, found in zip(batches, answers, strict=True):
            assert_same(found, in_numpy(batch), but=("draws", "features"))
    assert "Cannot" not in caplog.text


def test_bytes_go_up_once_and_a_few_numbers_come_back(monkeypatch):
    stand_in_unless_cuda("cpu", monkeypatch)
    measurer, _ = both(views=("flip", "turn"))
    gpu, replayed = measurer.gpu, measurer.gpu.replayed
    found = measurer(list(IMAGES[:3]), draws=False)
    assert (gpu.uploaded, gpu.replayed - replayed, gpu.downloaded) == ([torch.uint8], 1, [3 * (2 * CLASSES + 5)])
    assert found.draws.shape == (3, 0, CLASSES)


def test_outputs_that_do_not_fit_the_labels_are_refused(device):
    with pytest.raises(ModelError, match="4 labels but outputs of"):
        both(outputs=3)
