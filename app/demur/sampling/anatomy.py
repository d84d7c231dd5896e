"""Find where a network drops units, by watching its forward pass.

Watching calls rather than layers also finds functional dropout and always-on subclasses, and it
turns off the fused path of `TransformerEncoderLayer`, which would skip its dropouts.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from demur.errors import ModelError
from demur.networks.outputs import scores_of
from demur.runtime.anatomy import LIVE_TENSORS, MAX_TAP_WIDTH, Anatomy, Site, spread_taps

Function = Callable[..., Any]

CHANNEL_DROPOUTS = {
    functional.dropout1d,
    functional.dropout2d,
    functional.dropout3d,
    torch.feature_dropout,
    torch.feature_dropout_,
}
DROPOUTS = {functional.dropout, torch.dropout, torch.dropout_, *CHANNEL_DROPOUTS}
TAPPABLE = {functional.conv2d, functional.linear, torch.flatten, Tensor.flatten}
SQUEEZES = {torch.squeeze, Tensor.squeeze}


class Watcher(TorchFunctionMode):
    """Hands a subclass each dropout, and each tensor before the first one that could give features."""

    def __init__(self) -> None:
        super().__init__()
        self.sites_passed = 0
        self.taps_passed = 0

    def drop(self, x: Tensor, rate: float, *, by_channel: bool, in_place: bool) -> Tensor:
        raise NotImplementedError

    def tap(self, x: Tensor, channel_axis: int) -> None:
        raise NotImplementedError

    def __torch_function__(
        self, func: Function, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in SQUEEZES and len(args) == 1 and not kwargs:  # it would take away a batch of one too
            rows, *sizes = args[0].shape or [1]
            return args[0].reshape(rows, *(size for size in sizes if size != 1))
        if func not in DROPOUTS and func not in TAPPABLE:
            return func(*args, **kwargs)
        x = args[0] if args else kwargs["input"]
        if not self.sites_passed and x.dim() > 1:
            self.tap(x, channel_axis=1 if x.dim() == 4 and func is not functional.linear else -1)
            self.taps_passed += 1
        if func in TAPPABLE:
            return func(*args, **kwargs)
        rate = args[1] if len(args) > 1 else kwargs["p"]
        if rate > 0:
            in_place = kwargs.get("inplace", func.__name__.endswith("_"))
            x = self.drop(x, rate, by_channel=func in CHANNEL_DROPOUTS, in_place=in_place)
            self.sites_passed += 1
        return x


class _Survey(Watcher):
    def __init__(self, batch: int) -> None:
        super().__init__()
        self.batch = batch
        self.masks: list[tuple[float, tuple[int, ...]]] = []
        self.taps: dict[int, int] = {}  # by the id of the tensor, so that none is tapped twice
        self.tapped: list[Tensor] = []  # keeps those ids from being reused
        self.largest = {"trunk": 0, "sampled": 0}

    def drop(self, x: Tensor, rate: float, *, by_channel: bool, in_place: bool) -> Tensor:
        shape = tuple(1 if by_channel and axis > 1 else size for axis, size in enumerate(x.shape))
        self.masks.append((rate, shape))
        return x

    def tap(self, x: Tensor, channel_axis: int) -> None:
        just_flattened = x.dim() == 2 and bool(self.tapped) and x.numel() == self.tapped[-1].numel()
        usable = x.is_floating_point() and len(x) == self.batch and x.shape[channel_axis] <= MAX_TAP_WIDTH
        if usable and not (just_flattened and x.data_ptr() == self.tapped[-1].data_ptr()):
            self.taps.setdefault(id(x), self.taps_passed)
            self.tapped.append(x)

    def __torch_function__(self, *call: Any, **named: Any) -> Any:
        result = super().__torch_function__(*call, **named)
        if isinstance(result, Tensor):
            part = "sampled" if self.sites_passed else "trunk"
            self.largest[part] = max(self.largest[part], result.nbytes // self.batch)
        return result


def examine(network: nn.Module, example: Tensor) -> Anatomy:
    """Run an eval-mode network on batches of two and three: what grows is the batch axis."""
    small, large = _Survey(batch=2), _Survey(batch=3)
    for survey in (small, large):
        with torch.no_grad():
            batch = batch_like(example, survey.batch)
            with survey:
                output = network(batch)
        if scores_of(output).shape[:1] != (survey.batch,):
            raise ModelError("The network's output must have one row for each input, along its first axis.")
    if len(small.masks) != len(large.masks):
        raise ModelError("The network calls dropout once per row, so its samples cannot share a batch.")
    sites = (_site(rate, two, three) for (rate, two), (_, three) in zip(small.masks, large.masks, strict=True))
    return Anatomy(
        sites=tuple(sites),
        taps=spread_taps(sorted(set(small.taps.values()) & set(large.taps.values()))),
        trunk_bytes=LIVE_TENSORS * large.largest["trunk"],
        sampled_bytes=LIVE_TENSORS * large.largest["sampled"],
    )


def batch_like(example: Tensor, rows: int) -> Tensor:
    return example[torch.arange(rows) % len(example)]


def _site(rate: float, at_two: tuple[int, ...], at_three: tuple[int, ...]) -> Site:
    axes = [axis for axis, (two, three) in enumerate(zip(at_two, at_three, strict=False)) if two != three]
    if len(axes) != 1:
        raise ModelError("The network applies dropout to a tensor with no batch axis, such as a weight.")
    axis = axes[0]
    per_row = at_two[axis] // 2  # above one where heads or windows were merged into the batch
    return Site(rate, (*at_two[:axis], *([per_row] if per_row > 1 else []), *at_two[axis + 1 :]), axis)
