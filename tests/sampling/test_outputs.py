"""Whatever a network returns, the library's moments are right or refused."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import TensorDataset

from demur import MCDropoutInference, Trainer
from demur.errors import ModelError


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def classify(*layers, shape=(4,), dtype=torch.float32, **options):
    torch.manual_seed(0)
    mc = MCDropoutInference(nn.Sequential(*layers).to(dtype), num_samples=9, task="classification", **options)
    inputs = torch.randn(3, *shape, dtype=dtype)
    return mc(inputs), mc.predictive_entropy(inputs)


def assert_moments(out, probabilities):
    assert_close(out.mean, probabilities.mean(0), atol=1e-5, rtol=0)
    assert_close(out.variance, probabilities.var(0, correction=0), atol=1e-5, rtol=0)
    assert out.variance.max() > 1e-4


@pytest.mark.parametrize("tail", [nn.Identity(), Then(lambda x: x[:, 0])], ids=["column", "flat"])
def test_one_logit_gets_sigmoid_moments(tail):
    out, entropy = classify(nn.Dropout(), nn.Linear(4, 1), tail)
    assert_moments(out, out.samples.sigmoid())
    assert_close(entropy, torch.distributions.Bernoulli(out.mean[:, 0]).entropy())


@pytest.mark.parametrize(("classes", "activate"), [(5, lambda logits: logits.softmax(2)), (1, torch.sigmoid)])
def test_a_map_gets_moments_for_each_pixel(classes, activate):
    out, entropy = classify(nn.Dropout2d(), nn.Conv2d(4, classes, 1), shape=(4, 5, 5))
    assert_moments(out, activate(out.samples))
    assert entropy.shape == (3, 5, 5)


@pytest.mark.parametrize(("layer", "axis"), [(nn.Conv1d(4, 4, 1), 2), (nn.Linear(4, 4), 3)], ids=["signal", "tokens"])
def test_the_last_layer_shows_which_axis_holds_the_classes(layer, axis):
    out, _ = classify(nn.Dropout(), layer, shape=(4, 4))
    assert_moments(out, out.samples.softmax(axis))


@pytest.mark.parametrize("last", [nn.Softmax(1), nn.Sigmoid()])
def test_probabilities_are_not_squashed_twice(last):
    out, _ = classify(nn.Dropout(), nn.Linear(4, 3), last)
    assert_moments(out, out.samples)


def test_several_findings_can_be_stated():
    out, _ = classify(nn.Dropout(), nn.Linear(4, 3), Then(lambda x: {"logits": x}), activation="sigmoid")
    assert_moments(out, out.samples.sigmoid())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_precisions(dtype, caplog):
    out, _ = classify(nn.Linear(4, 16), nn.Dropout(0.3), nn.Linear(16, 3), dtype=dtype)
    assert_moments(out, out.samples.to(out.mean.dtype).softmax(-1))
    assert (out.mean.dtype.itemsize >= 4, "Cannot split" in caplog.text) == (True, False)


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        (lambda x: (x, x), "one tensor"),
        (lambda x: x.argmax(1), "argmax"),
        (lambda x: x.T, "one row for each input"),
        (lambda x: x.unflatten(1, (2, 3)), "class_axis"),
    ],
)
def test_what_cannot_be_read_is_refused(tail, cause):
    with pytest.raises(ModelError, match=cause):
        classify(nn.Dropout(), nn.Linear(4, 6), Then(tail))


def test_one_logit_can_be_trained(tmp_path):
    torch.manual_seed(0)
    x, network = torch.linspace(-1, 1, 64)[:, None], nn.Sequential(nn.Linear(1, 8), nn.Dropout(0.1), nn.Linear(8, 1))
    options = {"task": "classification", "train_lr": 0.05, "train_num_steps": 80, "results_folder": tmp_path}
    trainer = Trainer(network, TensorDataset(x, (x > 0).long()), **options)
    trainer.train()
    assert ((trainer.inference(x).mean > 0.5) == (x > 0)).float().mean() > 0.9
