"""Match a checkpoint's keys to a network's, whatever wrapped or renamed them."""

import logging
import re
from dataclasses import dataclass

from torch import nn

from demur.errors import ModelError
from demur.importing.reading import StateDict

log = logging.getLogger(__name__)

WRAPPERS = ("module", "_orig_mod")  # DataParallel and torch.compile, which can wrap any submodule
OLD_NAMES = {"gamma": "weight", "beta": "bias"}
OF_TRAINING = re.compile(
    r"loss|criterion|metric|pos_weight|class_weight|n_averaged|total_(ops|params)|num_batches_tracked"
)
OF_A_LAYER = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class Match:
    found: StateDict  # under the network's own keys
    missing: list[str]
    unexpected: StateDict  # among the network's keys, but not one of them
    outside: StateDict  # beyond the prefix that the network was saved under


def match_keys(state: StateDict, network: nn.Module, prefix: str | None = None) -> Match:
    own = {_plain(key): key for key in network.state_dict()}
    needed = [plain for plain, key in own.items() if not key.endswith("num_batches_tracked")]
    saved = {_unwrapped(key): value for key, value in state.items()}
    if prefix is None:
        prefix = _find_prefix(saved, needed)
    elif prefix := _unwrapped(prefix.rstrip(".")):
        prefix += "."

    found, unexpected, outside = {}, {}, {}
    for key, value in saved.items():
        inner = key.removeprefix(prefix)
        if key.startswith(prefix) and _plain(inner) in own:
            found[own[_plain(inner)]] = value
        elif OF_TRAINING.search(key):
            continue
        elif key.startswith(prefix):
            unexpected[inner] = value
        else:
            outside[key] = value
    return Match(found, [own[plain] for plain in needed if own[plain] not in found], unexpected, outside)


def load_weights(match: Match, network: nn.Module) -> None:
    stray_layers = [key for key in match.unexpected if is_of_a_layer(key)]
    if match.missing or stray_layers:
        raise ModelError(
            f"The checkpoint's keys do not match the architecture: {len(match.missing)} are missing "
            f"{match.missing[:3]} and {len(stray_layers)} are unexpected {stray_layers[:3]}. Check --arch. "
            "For a network of your own, use --arch python:module:factory --trust-code."
        )
    for key, value in network.state_dict().items():
        if key in match.found and match.found[key].shape != value.shape:
            raise ModelError(
                f"{key} has the shape {tuple(match.found[key].shape)} in the checkpoint, but {tuple(value.shape)} in "
                "the architecture. Give the --size, --channels and --arch-option values that it was trained with."
            )
    if ignored := [*match.unexpected, *match.outside]:
        log.warning(
            "Ignoring what is no part of the network: %s%s. If that normalised the images, pass --mean and --std.",
            ", ".join(ignored[:5]),
            f" and {len(ignored) - 5} more" if len(ignored) > 5 else "",
        )
    network.load_state_dict(match.found, strict=False)  # only BatchNorm's step counters can be missing


def is_of_a_layer(key: str) -> bool:
    return key.split(".")[-1] in OF_A_LAYER


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in WRAPPERS)


def _plain(key: str) -> str:
    """The same for a key's old and new spellings, such as DenseNet's `norm.1` and `norm1`."""
    *modules, last = _unwrapped(key).split(".")
    return re.sub(r"(?<=norm|conv)\.(?=\d)", "", ".".join([*modules, OLD_NAMES.get(last, last)]))


def _find_prefix(saved: StateDict, needed: list[str]) -> str:
    """Lightning saves the network under whatever attribute held it."""
    plain = {_plain(key) for key in saved}
    candidates = [key.removesuffix(needed[0]) for key in sorted(plain) if f".{key}".endswith(f".{needed[0]}")]
    matches = {prefix: sum(prefix + key in plain for key in needed) for prefix in candidates}
    best = [prefix for prefix, count in matches.items() if count == max(matches.values())]
    if len(best) > 1 and 2 * matches[best[0]] > len(needed):
        raise ModelError(f"The checkpoint holds the network under each of {best}. Choose one with --prefix.")
    return min(best, key=len, default="")
