"""`demur train`"""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from demur.cli import options as shared
from demur.errors import DataError, DemurError
from demur.extras import needs_torch

log = logging.getLogger(__name__)


def train(
    data: shared.Data,
    out: Annotated[Path, Option(help="The model folder to write.")],
    arch: shared.Arch = "compact-cnn",
    arch_option: shared.ArchOptions = None,
    dropout: shared.Dropout = None,
    pretrained: Annotated[bool, Option("--pretrained", help="Start from the published weights.")] = False,
    freeze_backbone: Annotated[bool, Option("--freeze-backbone", help="Train only the classifier.")] = False,
    labels: Annotated[str | None, Option(help="The classes in order, such as names for an .npz's numbers.")] = None,
    epochs: int = 30,
    batch_size: int = 64,
    lr: Annotated[
        float | None, Option(help="Peak learning rate. 0.003, or 0.0005 on a free pretrained backbone.")
    ] = None,
    weight_decay: float = 0.05,
    augment: Annotated[str, Option(help="Any of flip,turn,shift,focus,light, or none.")] = "shift",
    amp: Annotated[bool, Option("--amp", help="Compute in bfloat16.")] = False,
    seed: shared.Seed = 0,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run from its last epoch.")] = False,
    size: shared.Size = None,
    crop: shared.Crop = None,
    channels: shared.Channels = None,
    mean: shared.Mean = None,
    std: shared.Std = None,
    interpolation: shared.Interpolation = None,
    antialias: shared.Antialias = True,
    background: shared.Background = "white",
    intensity: shared.Intensity = "full",
    frame: shared.Frame = None,
    cache_mb: Annotated[int, Option(min=0, help="Memory for decoded images.")] = 1024,
    credit: shared.Credit = None,
    trust_code: shared.TrustCode = False,
    force: shared.Force = False,
) -> None:
    """Train a model with dropout on labelled images."""
    from demur.bundle import Bundle, Manifest, save_bundle
    from demur.bundle.engines import compiled
    from demur.datasets import ImageSet, read_cases
    from demur.datasets.layouts import labels_of
    from demur.datasets.splits import split_for_training

    with needs_torch("demur train"):
        from demur.training.classifier import LATEST, ClassifierTrainer, Recipe
        from demur.training.start import untrained_network

    shared.require_free(out, force)
    recipe = Recipe(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=lr if lr is not None else 5e-4 if pretrained and not freeze_backbone else 3e-3,
        weight_decay=weight_decay,
        augment=() if augment == "none" else shared.comma_list(augment),
        pretrained=pretrained,
        freeze_backbone=freeze_backbone,
        amp=amp,
        seed=seed,
    )
    preprocessing = shared.preprocessing_from(
        arch, size=size, crop=crop, channels=channels, mean=mean, std=std, interpolation=interpolation,
        antialias=antialias, background=background, intensity=intensity,
    )  # fmt: skip
    names = shared.comma_list(labels) if labels else None
    cases = read_cases(data, names)
    names = names or tuple(labels_of(cases))
    if len(names) < 2:
        raise DataError(f"{data} holds only the class {names[0]!r}. Training needs at least two.")

    architecture = shared.architecture_from(arch, dropout, arch_option)
    manifest = Manifest(architecture=architecture, labels=names, preprocessing=preprocessing, credit=credit)
    manifest, network = untrained_network(manifest, seed=seed, pretrained=pretrained, trust_code=trust_code)

    images = ImageSet(cases, preprocessing, frame=frame, cache_bytes=cache_mb * 2**20)
    parts, record = split_for_training(images, seed)
    if untrained := sorted(set(names) - set(images.labels[parts["train"]])):
        raise DataError(f"The train part has no readable image of {untrained}.")
    log.info("Images: %s.", ", ".join(f"{len(members)} {part}" for part, members in parts.items()))

    trainer = ClassifierTrainer(network, manifest, images, parts, recipe, out)
    checkpoint = trainer.checkpoint_path(LATEST)
    if checkpoint.exists() and resume:
        trainer.load(LATEST)
    elif checkpoint.exists() and not force:
        raise DemurError(f"{out} holds an unfinished run. Pass --resume to continue it, or --force to start again.")
    elif resume:
        log.info("No epoch was finished in %s, so training starts from the beginning.", out)
    trainer.train()

    if trainer.accelerator.is_main_process:
        bundle = Bundle(out.name, manifest).with_weights(trainer.best_network()).with_arrays("splits", record)
        save_bundle(compiled(bundle, trust_code=trust_code), out)
        checkpoint.unlink()
        print(f"Saved epoch {trainer.best['epoch']} (val accuracy {trainer.best['accuracy']:.2%}) in {out}.")
        print(f"Next: demur calibrate {out} {data}")
