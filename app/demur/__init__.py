"""Monte Carlo dropout for triage: class probabilities, their variance, and when to abstain."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

__all__ = [
    "BayesianCNN",
    "BayesianMLP",
    "MCDropoutInference",
    "Predictor",
    "Trainer",
    "predictive_log_likelihood",
    "tau_from_weight_decay",
    "weight_decay_from_tau",
]

if TYPE_CHECKING:
    from demur.networks import BayesianCNN, BayesianMLP
    from demur.predictor import Predictor
    from demur.sampling import MCDropoutInference
    from demur.training.regression import predictive_log_likelihood, tau_from_weight_decay, weight_decay_from_tau
    from demur.training.trainer import Trainer

# Imported on first use, since most of them need torch.
_HOMES = {
    "BayesianCNN": "networks",
    "BayesianMLP": "networks",
    "MCDropoutInference": "sampling",
    "Predictor": "predictor",
    "Trainer": "training.trainer",
    "predictive_log_likelihood": "training.regression",
    "tau_from_weight_decay": "training.regression",
    "weight_decay_from_tau": "training.regression",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'demur' has no attribute {name!r}")
    return getattr(import_module(f"demur.{_HOMES[name]}"), name)
