"""Import all that timm and transformers ship, with random weights: python -m benchmarks.imports [PART...]

Each import that goes through is judged apart from its own check, on other pictures, against the library.
"""

import logging
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import timm
import torch
import transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

from benchmarks.timing import print_table
from demur import Predictor
from demur.bundle import Architecture
from demur.errors import DemurError
from demur.images import Preprocessing, read_image
from demur.importing.checking import check_network, check_preprocessing
from demur.importing.from_hub import import_hub_folder
from demur.importing.from_timm import check_timm_preprocessing
from demur.importing.from_transformers import as_function, preprocessing_of
from demur.importing.request import Request
from demur.networks.catalogue import timm_preprocessing
from demur.runtime.options import SamplerOptions

PHOTO = Image.fromarray(skimage.data.astronaut())
PICTURES = [PHOTO.resize(size) for size in [(97, 61), (150, 211), (640, 480), (481, 643), (1001, 750), (333, 333)]]
REQUEST = Request(labels=("a", "b", "c"), options=SamplerOptions(engine="replicate"))
MAX_PARAMETERS, MAX_SIDE = 100e6, 512  # larger networks take many minutes each
Trial = tuple[str, Callable[[], bool]]  # a name, and what tells whether its import is right


def same_inputs(preprocessing: Preprocessing, prepare: Callable[[Image.Image], Any]) -> bool:
    """To within one grey level on average."""
    pairs = [(preprocessing.normalise(read_image(each, preprocessing)), np.asarray(prepare(each))) for each in PICTURES]
    allowed = 1 / 255 / min(preprocessing.std)
    return all(ours.shape == theirs.shape and np.abs(ours - theirs).mean() < allowed for ours, theirs in pairs)


def timm_transform(config: dict[str, Any]) -> Any:
    return timm.data.create_transform(**timm.data.resolve_data_config(config))


def timm_configurations() -> Iterator[Trial]:
    known: dict[str, bool] = {}

    def trial(name: str) -> bool:
        config = timm.models.get_pretrained_cfg(name).to_dict()
        settings = str(timm.data.resolve_data_config(config))
        if settings not in known:  # most share theirs with others
            manifest = REQUEST.manifest(Architecture(name=f"timm:{name}"), timm_preprocessing(config))
            check_timm_preprocessing(manifest, config, REQUEST)
            known[settings] = same_inputs(manifest.preprocessing, timm_transform(config))
        return known[settings]

    return ((name, partial(trial, name)) for name in timm.list_pretrained())


def image_processors() -> Iterator[Trial]:
    def trial(processor: Any) -> bool:
        prepare = as_function(processor)
        preprocessing = Preprocessing(**preprocessing_of(prepare, 3, REQUEST))
        check_preprocessing(preprocessing, prepare, "transformers", REQUEST)
        return same_inputs(preprocessing, lambda picture: processor(picture, return_tensors="pt").pixel_values[0])

    for name in sorted({name for backends in IMAGE_PROCESSOR_MAPPING_NAMES.values() for name in backends.values()}):
        try:
            yield name, partial(trial, getattr(transformers, name)())
        except Exception as error:
            print(f"{name} cannot be made: {str(error).strip()[:80]!r}")


def whole_import(save: Callable[[Path], Any], forward: Callable[[Any], torch.Tensor], prepare: Any) -> bool:
    """From the folder to the outputs, in torch. Compiling checks itself, and would take a minute for each."""
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder))
        imported = import_hub_folder(Path(folder), REQUEST)
    assert imported.original, "its library could not load it"
    bundle = imported.bundle.with_overrides(samples=2)
    check_network(bundle, imported.original, REQUEST)
    predictor = Predictor(bundle, options=REQUEST.options)
    preprocessing = predictor.manifest.preprocessing
    inputs = preprocessing.normalise(predictor.read(PHOTO)[None])
    with torch.no_grad():
        theirs = forward(torch.tensor(inputs)).numpy()
    gap = np.abs(predictor.sampler.without_dropout(inputs) - theirs).max()
    return same_inputs(preprocessing, prepare) and gap <= 2e-3 * max(0.01, np.abs(theirs).max())


def parameters(build: Callable[[], torch.nn.Module]) -> int:
    with torch.device("meta"):
        return sum(weight.numel() for weight in build().parameters())


def timm_networks() -> Iterator[Trial]:
    """One of each family: the first whose name says that it is small, if any does."""

    def trial(name: str) -> bool:
        network = timm.create_model(name, num_classes=3).eval()
        return whole_import(partial(timm.models.save_for_hf, network), network, timm_transform(network.pretrained_cfg))

    small = ("test", "atto", "xxs", "nano", "tiny", "050", "small", "b0", "18", "_s")
    for family in timm.list_modules():
        names = timm.list_models(module=family, pretrained=True)
        name = next((name for word in small for name in names if word in name.partition(".")[0]), names and names[0])
        if not name or timm.models.get_pretrained_cfg(name).input_size[-1] > MAX_SIDE:
            continue
        if parameters(partial(timm.create_model, name)) < MAX_PARAMETERS:
            yield name, partial(trial, name)


def transformers_networks() -> Iterator[Trial]:
    """Each type of classifier with its own processor, both as they are by default."""

    def trial(config: Any, processor: Any) -> bool:
        network = transformers.AutoModelForImageClassification.from_config(config).eval()
        return whole_import(
            lambda folder: (network.save_pretrained(folder), processor.save_pretrained(folder)),
            lambda inputs: network(inputs).logits,
            lambda picture: processor(picture, return_tensors="pt").pixel_values[0],
        )

    for kind, classes in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES.items():
        try:
            first = classes if isinstance(classes, str) else classes[0]
            configure = partial(transformers.AutoConfig.for_model, kind, num_labels=3, architectures=[first])
            config = configure()
            if hasattr(config, "num_hidden_layers") and not hasattr(config, "depths"):
                config = configure(num_hidden_layers=2)  # the others are alike
            size = parameters(partial(transformers.AutoModelForImageClassification.from_config, config))
        except Exception as error:
            print(f"{kind} cannot be made: {str(error).strip()[:80]!r}")
            continue
        name = IMAGE_PROCESSOR_MAPPING_NAMES.get(kind, {}).get("torchvision", "BitImageProcessor")
        if size < MAX_PARAMETERS:
            yield kind, partial(trial, config, getattr(transformers, name)())


def count(trials: Iterator[Trial]) -> list[int]:
    outcomes: Counter[str] = Counter()
    refused = defaultdict(list)
    for name, trial in trials:
        try:
            outcome = "match" if trial() else "wrong"
        except DemurError as error:
            outcome = "refused"
            refused[str(error)[:170]].append(name)
        outcomes[outcome] += 1
        print(f"{outcome}: {name}", file=sys.stderr, flush=True)
    for cause, names in refused.items():
        print(f"{', '.join(names)}: {cause}", flush=True)
    return [outcomes[outcome] for outcome in ("match", "refused", "wrong")]


PARTS = {each.__name__: each for each in (timm_configurations, image_processors, transformers_networks, timm_networks)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    for part in sys.argv[1:] or PARTS:
        print_table(part.replace("_", " "), ["Match", "Refused", "Wrong"], [count(PARTS[part]())])
