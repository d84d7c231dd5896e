"""Monte Carlo dropout for any module, in a user's own script."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from demur.runtime.moments import Activation, mean_and_variance
from demur.sampling.anatomy import batch_like
from demur.sampling.classes import Classes, find_classes
from demur.sampling.compiling import mask_network, torch_engine
from demur.sampling.moments import Moments, class_moments
from demur.sampling.precision import computing_in
from demur.sampling.sampler import Sampler

Task = Literal["regression", "classification"]


class MCOutput(NamedTuple):
    mean: Tensor  # [batch, outputs]
    variance: Tensor  # [batch, outputs]
    samples: Tensor  # [T, batch, outputs], the raw outputs


class _Built(NamedTuple):
    state: Hashable
    sampler: Sampler
    classes: Classes | None


class MCDropoutInference(nn.Module):
    """Draws `num_samples` outputs of `model`, with dropout on and everything else in eval mode.

    The masks come from `seed`, so an input gets the same samples on every call and in any batch.
    Regression variance includes 1 / `tau`. Classification moments are over probabilities: a softmax, a sigmoid for
    a single logit, or the model's own if it ends in either. `activation` and `class_axis` overrule what is found.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        num_samples: int = 50,
        task: Task = "regression",
        tau: float = 1.0,
        seed: int = 0,
        activation: Activation | None = None,
        class_axis: int | None = None,
    ) -> None:
        super().__init__()
        if task not in ("regression", "classification"):
            raise ValueError(f"task must be 'regression' or 'classification', not {task!r}")
        if activation not in (None, *get_args(Activation)):
            raise ValueError(f"activation must be 'softmax', 'sigmoid' or 'none', not {activation!r}")
        if num_samples < 1 or tau <= 0:
            raise ValueError("num_samples and tau must be above zero")
        self.model, self.num_samples, self.task, self.tau, self.seed = model, num_samples, task, tau, seed
        self.activation, self.class_axis = activation, class_axis
        self._built: _Built | None = None

    def forward(self, x: Tensor) -> MCOutput:
        samples = self._sample(x)
        if self.task == "classification":
            _, mean, variance, *_ = self._moments_of(samples)
        else:
            mean, variance = mean_and_variance(samples.double())
            variance += 1 / self.tau
        kind = torch.promote_types(samples.dtype, torch.float32)  # 16 bits would round a probability to 1
        return MCOutput(mean.to(kind), variance.to(kind), samples)

    def predictive_entropy(self, x: Tensor) -> Tensor:
        """The entropy of the mean class probabilities, in nats: one value a row."""
        return self._class_moments(x).entropy.float()

    def mutual_information(self, x: Tensor) -> Tensor:
        """The part of that entropy which more training data could remove: one value a row."""
        return self._class_moments(x).mutual_information.float()

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_built": None}

    def _class_moments(self, x: Tensor) -> Moments:
        if self.task != "classification":
            raise ValueError("entropy and mutual information need task='classification'")
        return self._moments_of(self._sample(x))

    def _moments_of(self, samples: Tensor) -> Moments:
        assert self._built and self._built.classes
        return class_moments(samples, self._built.classes.activation, self._built.classes.axis + 1)

    @torch.no_grad()
    def _sample(self, x: Tensor) -> Tensor:
        x = x.to(next(chain(self.model.parameters(), self.model.buffers()), x).device)
        with evaluating(self.model):
            state = self._state(x)
            if self._built is None or self._built.state != state:
                self._built = self._build(x, state)
            with computing_in("float32") if x.is_cuda else nullcontext():
                samples = self._built.sampler(x).outputs
        return samples if samples.dim() > 2 else samples.unsqueeze(-1)

    def _state(self, x: Tensor) -> Hashable:
        """What the traced graph is tied to. It shares the weights, so their values are not part of it."""
        tensors = tuple(map(id, chain(self.model.parameters(), self.model.buffers())))
        layers = tuple((id(layer), *filter(_is_setting, vars(layer).values())) for layer in self.model.modules())
        return (
            x.shape[1:],
            x.dtype,
            x.device,
            self.num_samples,
            self.seed,
            tensors,
            layers,
            self.task,
            self.activation,
            self.class_axis,
        )

    def _build(self, x: Tensor, state: Hashable) -> _Built:
        example = x if len(x) else x.new_zeros(1, *x.shape[1:])
        masked = mask_network(self.model, example, features=False)
        sampler = Sampler(
            torch_engine(masked, example),
            masked.anatomy,
            samples=self.num_samples,
            seed=self.seed,
            device=x.device,
            dtype=x.dtype if x.is_floating_point() else torch.float32,
        )
        if self.task != "classification":
            return _Built(state, sampler, None)
        with torch.random.fork_rng([x.device] if x.is_cuda else []):  # a dropout that is always on would draw from it
            return _Built(
                state, sampler, find_classes(self.model, batch_like(example, 2), self.activation, self.class_axis)
            )


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode, after which each layer gets back the mode it had."""
    modes = [(layer, layer.training) for layer in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training


def _is_setting(value: object) -> bool:
    return isinstance(value, float)  # such as a dropout rate
