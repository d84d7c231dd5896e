import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import demur
from demur import BayesianCNN, BayesianMLP, MCDropoutInference


def test_the_public_names():
    assert {"BayesianMLP", "BayesianCNN", "MCDropoutInference", "Trainer", "Predictor"} <= set(demur.__all__)
    assert all(callable(getattr(demur, name)) for name in demur.__all__)


@pytest.mark.parametrize("activation", ["relu", "tanh", "gelu"])
def test_regression_variance_adds_the_noise(activation):
    model = BayesianMLP(3, 2, hidden_dims=(16, 16), activation=activation)
    out = MCDropoutInference(model, num_samples=20, tau=4.0)(torch.rand(5, 3))
    assert out.samples.shape == (20, 5, 2)
    assert (out.samples.var(0) > 0).all()
    assert_close(out.mean, out.samples.mean(0))
    assert_close(out.variance, out.samples.var(0, correction=0) + 0.25)


def test_classification_moments_are_over_probabilities():
    mc = MCDropoutInference(BayesianCNN(base_channels=4), num_samples=10, task="classification")
    x = 20 * torch.rand(3, 1, 28, 28)
    out = mc(x)
    p = out.samples.softmax(-1)
    entropy = -(p.mean(0) * p.mean(0).log()).sum(-1)
    assert_close(out.mean, p.mean(0))
    assert_close(out.variance, p.var(0, correction=0))
    assert_close(mc.predictive_entropy(x), entropy)
    assert_close(mc.mutual_information(x), entropy + (p * p.log()).sum(-1).mean(0))


def test_it_follows_the_model_and_leaves_its_mode():
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 1))
    model[0].eval()
    mc, x = MCDropoutInference(model), torch.rand(4, 3)
    before = mc(x).samples
    assert [layer.training for layer in model] == [False, True, True, True]
    assert model[1].num_batches_tracked == 0

    with torch.no_grad():
        model[3].bias += 1
    assert_close(mc(x).samples, before + 1)
    model[3] = nn.Linear(8, 2)
    assert mc(x).mean.shape == (4, 2)
    model[2].p = 0.1
    assert_close(mc(x).samples, MCDropoutInference(copy.deepcopy(model))(x).samples)
    model.double()
    assert mc(x.double()).mean.dtype == torch.float64
    assert mc(x.double()[:0]).mean.shape == (0, 2)


def test_the_seed_fixes_the_samples():
    model, x = BayesianMLP(2, 1, hidden_dims=(8,)), torch.rand(1, 2)
    first, again, other = (MCDropoutInference(model, seed=seed)(x).samples for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_it_takes_token_ids():
    model = nn.Sequential(nn.Embedding(9, 4), nn.Dropout(0.5), nn.Flatten(), nn.Linear(12, 2))
    assert (MCDropoutInference(model, task="classification")(torch.tensor([[1, 2, 3]])).variance > 0).all()


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import demur.client", {"torch"}),
        ("from demur.cli import app; app(['--help'], standalone_mode=False)", {"torch"}),
        ("import demur.sampling, demur.networks", {"pydantic", "fastapi", "onnxruntime", "timm", "joblib"}),
    ],
)
def test_imports_stay_light(code, absent):
    listing = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert "demur" in listing.split()
    assert not absent & set(listing.split())
