import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from scipy.stats import norm
from torch import nn
from torch.testing import assert_close
from torch.utils.data import TensorDataset

from demur import BayesianMLP, Trainer, predictive_log_likelihood, tau_from_weight_decay, weight_decay_from_tau
from demur.errors import ModelError
from support.servers import free_port

X = torch.linspace(-1, 1, 200)[:, None]
Y = 2 * X + 1


def trainer(folder, dataset=None, outputs=1, **options):
    torch.manual_seed(0)
    options = {"train_num_steps": 60, "train_batch_size": 32, "train_lr": 0.01} | options
    model = BayesianMLP(1, outputs, hidden_dims=(32,))
    return Trainer(model, dataset or TensorDataset(X, Y), results_folder=folder, **options)


def trained(*args, **options):
    made = trainer(*args, **options)
    made.train()
    return made


@pytest.mark.parametrize("amp", [False, True])
def test_it_learns_a_line(tmp_path, amp):
    out = trained(tmp_path, train_num_steps=400, tau=100, amp=amp).inference(X)
    assert (out.mean - Y).abs().mean() < 0.1
    assert (out.variance > 0.01).all()


def test_it_learns_classes(tmp_path):
    classes = (X > 0).long()
    made = trained(tmp_path, TensorDataset(X, classes), 2, task="classification", train_num_steps=200)
    assert (made.inference(X).mean.argmax(1) == classes[:, 0]).float().mean() > 0.95
    assert made.inference.predictive_entropy(X).argmax() in range(90, 110)


def test_flat_targets_and_plain_lists_train_alike(tmp_path):
    expected = trained(tmp_path).model.state_dict()
    assert_close(trained(tmp_path, TensorDataset(X, Y[:, 0])).model.state_dict(), expected, atol=0, rtol=0)
    assert_close(trained(tmp_path, list(zip(X, Y, strict=True))).model.state_dict(), expected, atol=0, rtol=0)


def test_a_loaded_run_continues_exactly(tmp_path):
    whole = trained(tmp_path, save_every=25)
    resumed = trainer(tmp_path)
    resumed.load(1)
    assert resumed.step == 25
    resumed.train()
    assert_close(resumed.ema_model.state_dict(), whole.ema_model.state_dict(), atol=0, rtol=0)


def test_inference_averages_weights_and_batchnorm_statistics(tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(1), nn.Dropout(0.1), nn.Linear(1, 1))
    made = Trainer(model, TensorDataset(X + 5, Y), results_folder=tmp_path, ema_decay=0.5, train_num_steps=20)
    made.train()
    before = {key: value.clone() for key, value in made.ema_model.state_dict().items()}
    made.train_num_steps += 1
    made.train()
    for key in ("0.running_mean", "0.running_var", "2.weight"):
        assert_close(made.inference.model.state_dict()[key], (before[key] + model.state_dict()[key]) / 2)
    assert made.inference.model[0].running_mean > 4


def test_a_diverged_run_stops(tmp_path):
    with pytest.raises(ModelError, match="The loss is nan"):
        trained(tmp_path, TensorDataset(X, Y * torch.nan))


def test_two_processes_shard_the_data_and_keep_equal_weights(tmp_path):
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    network = ["--main_process_ip", "127.0.0.1", "--main_process_port", str(free_port())]
    script = Path(__file__).with_name("two_processes.py")
    done = subprocess.run([*launch, *network, script, tmp_path], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    first, second = (torch.load(tmp_path / f"process-{rank}.pt") for rank in range(2))
    assert sorted(first["seen"] + second["seen"]) == list(range(64))
    assert_close(first["weights"], second["weights"], atol=0, rtol=0)
    assert_close(first["average"], second["average"], atol=0, rtol=0)
    assert not torch.equal(first["weights"]["0.weight"], first["start"])


def test_tau_and_weight_decay():
    given = {"dropout_rate": 0.2, "length_scale": 0.1, "num_data": 1000}
    assert tau_from_weight_decay(1e-6, **given) == pytest.approx(4)
    assert weight_decay_from_tau(4, **given) == pytest.approx(1e-6)


def test_log_likelihood_is_that_of_a_gaussian_mixture():
    torch.manual_seed(0)
    samples, targets, tau = torch.randn(9, 4, 2), torch.randn(4, 2), 0.7
    densities = norm.pdf(targets.numpy(), samples.numpy(), tau**-0.5)
    expected = [math.log(density) for density in densities.prod(2).mean(0)]
    assert predictive_log_likelihood(samples, targets, tau).tolist() == pytest.approx(expected, rel=1e-5)
    assert_close(*(predictive_log_likelihood(samples[..., :1], y, tau) for y in (targets[:, 0], targets[:, :1])))
