"""`demur import`"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from demur.cli import options as shared
from demur.cli.output import as_text
from demur.errors import DemurError
from demur.wording import listed

if TYPE_CHECKING:
    from demur.predictor import Predictor


def import_checkpoint(
    models: Annotated[
        list[str],
        Argument(
            metavar="NETWORK...",
            help="A checkpoint, an ONNX file, a hub's OWNER/NAME or a model's folder. Several make an ensemble.",
        ),
    ],
    out: Annotated[Path, Option(help="The model folder to write.")],
    task: shared.Task = None,
    arch: Annotated[str | None, Option(help=f"For a checkpoint: {shared.ARCHITECTURES}")] = None,
    labels: Annotated[str | None, Option(help="The classes in the order of the outputs, such as cat,dog.")] = None,
    labels_file: Annotated[Path | None, Option(help="The same, one on each line, or as a JSON list.")] = None,
    encoding: shared.Encoding = None,
    activation: Annotated[
        Literal["softmax", "sigmoid", "none"] | None,
        Option(help="Default: softmax, or sigmoid for findings. none is for a network that ends in probabilities."),
    ] = None,
    dropout: shared.Dropout = None,
    arch_option: shared.ArchOptions = None,
    weights: Annotated[
        str | None, Option(metavar="KEY", help="Which of a checkpoint's sets of weights. Default: the averaged one.")
    ] = None,
    prefix: Annotated[str | None, Option(help="Where the network's keys begin, if one set holds several.")] = None,
    size: shared.Size = None,
    crop: shared.Crop = None,
    channels: shared.Channels = None,
    mean: shared.Mean = None,
    std: shared.Std = None,
    bgr: Annotated[bool | None, Option("--bgr/--rgb", help="The order of the channels that the network takes.")] = None,
    interpolation: shared.Interpolation = None,
    antialias: shared.Antialias = True,
    background: shared.Background = "white",
    intensity: shared.Intensity = "full",
    samples: Annotated[int, Option(help="The number of samples, each a pass with dropout on.")] = 50,
    seed: Annotated[int, Option(help="The seed of the dropout masks.")] = 0,
    credit: shared.Credit = None,
    device: shared.Device = "auto",
    trust_code: shared.TrustCode = False,
    force: shared.Force = False,
) -> None:
    """Make a model folder from a network that was trained elsewhere."""
    from demur.bundle import save_bundle
    from demur.importing.formats import import_models
    from demur.importing.request import Request, distinct
    from demur.predictor import Predictor

    shared.require_free(out, force)
    if labels and labels_file:
        raise DemurError("Pass --labels or --labels-file, not both.")
    names = shared.label_names(labels, labels_file, encoding)
    request = Request(
        task=task,
        arch=arch,
        arch_options=shared.arch_options(arch_option),
        dropout=dropout,
        labels=distinct(names) if names and labels_file else names,
        activation=activation,
        preprocessing=shared.preprocessing_flags(
            size=size, crop=crop, channels=channels, mean=mean, std=std, interpolation=interpolation,
            antialias=antialias, background=background, intensity=intensity, bgr=bgr,
        ),
        weights=weights,
        prefix=prefix,
        trust_code=trust_code,
        options=shared.sampler_options(device),
    )  # fmt: skip
    bundle = replace(import_models(models, request), name=out.name)
    bundle = bundle.with_overrides(samples=samples, seed=seed, credit=credit)
    # Opening it proves that it serves.
    predictor = Predictor(bundle, trust_code=trust_code, options=request.options)
    save_bundle(bundle, out)

    print(f"Wrote {out}, version {bundle.manifest.version}. These must match how the network was trained:")
    for name, value in _settings_to_check(predictor).items():
        print(f"  {name:<14}{'none' if value is None else value}")
    print(f"It has no guarantee until you run: demur calibrate {out} DATA")


def _settings_to_check(predictor: "Predictor") -> dict[str, object]:
    manifest = predictor.manifest
    settings = {
        **({"from": manifest.origin} if manifest.origin else {}),
        **({"members": len(manifest.members)} if manifest.members else {}),
        "task": manifest.task,
        "labels": as_text(listed(manifest.labels)),
        **{name: value for name, value in manifest.preprocessing if name in manifest.preprocessing.model_dump()},
        "activation": manifest.activation,
        "dropout": [site.rate for site in predictor.sampler.anatomy.sites],
    }
    if manifest.members:
        settings |= dict.fromkeys(("mean", "std", "dropout"), "each member's own")
    return settings
