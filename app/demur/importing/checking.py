"""An import checks itself: on probe pictures, Demur must do what the model's own library does."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from demur.arrays import Array
from demur.bundle import Bundle
from demur.errors import ModelError, first_line
from demur.images import Preprocessing, read_image
from demur.importing.request import Request
from demur.predictor import Predictor

log = logging.getLogger(__name__)

Prepare = Callable[[Image.Image], Array]  # a picture -> the network's input, [channels, H, W]

# As shares of the range from black to white. Libraries round in their own ways, and bicubic overshoots at edges.
MEAN_GAP, LARGEST_GAP = 0.6 / 255, 8 / 255
OUTPUT_TOLERANCE = 1e-3  # relative to the largest output
PLAIN_COLOUR = (200, 120, 40)
PATCHES, GRAIN = 12, 40


@dataclass(frozen=True)
class Original:
    """A model as its own library runs it."""

    library: str
    forward: Callable[[Array], Array]  # [1, channels, H, W] -> its outputs
    tolerance: float = OUTPUT_TOLERANCE


@dataclass(frozen=True)
class Imported:
    bundle: Bundle
    original: Original | None = None


def check_preprocessing(preprocessing: Preprocessing, prepare: Prepare, library: str, request: Request) -> None:
    """A flag may ask for another preprocessing than the library's. Otherwise a difference is a refusal."""
    difference = input_difference(preprocessing, prepare)
    if difference and request.changes_the_preprocessing:
        log.warning("With these flags, images are not prepared as %s does it: %s.", library, difference)
    elif difference:
        raise ModelError(
            f"Demur cannot prepare images as {library} does for this model: {difference}. If --size, --crop or "
            "--interpolation would do, pass those. Or export its preprocessing and network as one ONNX file."
        )


def check_network(bundle: Bundle, original: Original, request: Request) -> None:
    """By the code that serves, with dropout off."""
    options = replace(request.options, device="cpu")
    if "graph" not in bundle.files:  # compiling has failed, and would again
        options = replace(options, engine="replicate")
    predictor = Predictor(bundle, trust_code=request.trust_code, options=options)
    preprocessing = bundle.manifest.preprocessing
    for name, picture in probe_pictures(preprocessing):
        inputs = preprocessing.normalise(predictor.read(picture)[None])
        ours, theirs = predictor.sampler.without_dropout(inputs).ravel(), original.forward(inputs).ravel()
        if ours.shape != theirs.shape:
            difference = f"it gives {ours.size} outputs, not {theirs.size}"
        elif not (gap := np.abs(ours - theirs).max()) <= original.tolerance * max(np.abs(theirs).max(), 0.01):
            difference = f"on {name}, an output differs by {gap:.3g}"
        else:
            continue
        if not request.arch_options:
            raise ModelError(f"The imported network is not the one that {original.library} runs: {difference}.")
        log.warning("With --arch-option, the network is not the one that %s runs: %s.", original.library, difference)
        return


def input_difference(preprocessing: Preprocessing, prepare: Prepare) -> str | None:
    """Where the two first part, if they do."""
    for name, picture in probe_pictures(preprocessing):
        ours = preprocessing.normalise(read_image(picture, preprocessing))
        try:
            theirs = prepare(picture)
        except Exception as error:  # it is the library's code
            return f"its own preprocessing fails on {name} ({first_line(error)[:120]})"
        if theirs.shape != ours.shape:
            return f"it makes {_by(theirs.shape)} of {name}, and Demur makes {_by(ours.shape)}"
        gaps = np.abs(ours - theirs) * min(preprocessing.std)
        if not (gaps.mean() <= MEAN_GAP and gaps.max() <= LARGEST_GAP):
            is_plain = len(picture.getcolors(1) or [])
            step = "normalising or padding" if is_plain else "resize, crop or padding"
            return f"its {step} differs, on {name} by up to {gaps.max():.0%} of the range"
    return None


def probe_pictures(preprocessing: Preprocessing) -> Iterator[tuple[str, Image.Image]]:
    """Oblong both ways, small and large. Four widths in a row meet each way of rounding a crop's margin."""
    mode, side = "RGB" if preprocessing.channels == 3 else "L", preprocessing.side_before_crop
    yield "a plain picture", Image.new("RGB", (side, side), PLAIN_COLOUR).convert(mode)
    small, large = (side // 2 + 1, side // 3 + 1), (3 * side + 5, 2 * side + 1)
    sizes = [small, small[::-1], *((side + 20 + step, side) for step in range(4)), large, large[::-1]]
    for width, height in sizes:
        yield f"a picture of {width} x {height}", _textured(width, height).convert(mode)


def _textured(width: int, height: int) -> Image.Image:
    """Patches of colour show any shift, and their grain shows the filter."""
    chance = np.random.default_rng([width, height])
    colours = Image.fromarray(chance.integers(GRAIN, 256 - GRAIN, (PATCHES, PATCHES, 3), np.uint8))
    patches = np.asarray(colours.resize((width, height), Image.Resampling.NEAREST))
    return Image.fromarray((patches + chance.integers(-GRAIN, GRAIN, patches.shape)).astype(np.uint8))


def _by(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
