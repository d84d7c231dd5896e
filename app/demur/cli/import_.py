"""`demur import`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from demur.cli import options as shared
from demur.extras import needs_torch


def import_checkpoint(
    checkpoint: Annotated[Path, Argument(help="A state dict or a safetensors file.")],
    arch: shared.Arch,
    labels: Annotated[str, Option(help="The classes in the order of the outputs, such as cat,dog.")],
    out: Annotated[Path, Option(help="The model folder to write.")],
    activation: Annotated[
        Literal["softmax", "sigmoid", "none"], Option(help="none is for a network that ends in probabilities.")
    ] = "softmax",
    dropout: shared.Dropout = None,
    arch_option: shared.ArchOptions = None,
    prefix: Annotated[str | None, Option(help="Where the network's keys begin, if the file holds several.")] = None,
    size: shared.Size = None,
    crop: shared.Crop = None,
    channels: shared.Channels = None,
    mean: shared.Mean = None,
    std: shared.Std = None,
    interpolation: shared.Interpolation = None,
    antialias: shared.Antialias = True,
    background: shared.Background = "white",
    intensity: shared.Intensity = "full",
    samples: Annotated[int, Option(help="T, the number of samples.")] = 50,
    seed: Annotated[int, Option(help="The seed of the dropout masks.")] = 0,
    credit: shared.Credit = None,
    trust_code: shared.TrustCode = False,
    force: shared.Force = False,
) -> None:
    """Make a model folder from a PyTorch checkpoint."""
    from demur.bundle import Manifest, save_bundle
    from demur.bundle.engines import compiled
    from demur.predictor import Predictor

    with needs_torch("demur import"):
        from demur.importing import from_checkpoint

    shared.require_free(out, force)
    preprocessing = shared.preprocessing_from(
        arch, size=size, crop=crop, channels=channels, mean=mean, std=std, interpolation=interpolation,
        antialias=antialias, background=background, intensity=intensity,
    )  # fmt: skip
    manifest = Manifest(
        architecture=shared.architecture_from(arch, dropout, arch_option),
        labels=shared.comma_list(labels),
        preprocessing=preprocessing,
        activation=activation,
        samples=samples,
        seed=seed,
        credit=credit,
    )
    bundle = from_checkpoint.import_checkpoint(checkpoint, out.name, manifest, prefix=prefix, trust_code=trust_code)
    bundle = compiled(bundle, trust_code=trust_code)
    predictor = Predictor(bundle, trust_code=trust_code, options=shared.sampler_options("cpu"))  # proves that it serves
    save_bundle(bundle, out)

    print(f"Wrote {out}, version {predictor.info.version}. These must match how the network was trained:")
    rates = [site.rate for site in predictor.sampler.anatomy.sites]
    for name, value in {"labels": labels, **dict(preprocessing), "activation": activation, "dropout": rates}.items():
        print(f"  {name:<14}{'none' if value is None else value}")
    print(f"It has no guarantee until you run: demur calibrate {out} DATA")
