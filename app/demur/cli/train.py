"""`demur train`"""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

from typer import Option

from demur.cli import options as shared
from demur.errors import DemurError
from demur.extras import needs_torch

if TYPE_CHECKING:
    from demur.bundle import Bundle

log = logging.getLogger(__name__)


def train(
    data: shared.Data,
    out: Annotated[Path, Option(help="The model folder to write.")],
    task: shared.Task = None,
    parent: Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="Start from this model, with its preprocessing and its task."),
    ] = None,
    arch: Annotated[str | None, Option(help=f"{shared.ARCHITECTURES} Default: a compact one.")] = None,
    arch_option: shared.ArchOptions = None,
    dropout: shared.Dropout = None,
    pretrained: Annotated[bool, Option("--pretrained", help="Start from the published weights.")] = False,
    freeze_backbone: Annotated[bool, Option("--freeze-backbone", help="Train only the classifier.")] = False,
    labels: Annotated[str | None, Option(help="The classes in order, such as names for an .npz's numbers.")] = None,
    labels_file: Annotated[Path | None, Option(help="The same, one on each line.")] = None,
    epochs: Annotated[
        int | None, Option(help="Default: 30, or 60 for a mask. With --from, more for fewer images.")
    ] = None,
    batch_size: Annotated[int | None, Option(min=2, help="Default: 64, 8 for a mask, or 16 with --from.")] = None,
    lr: Annotated[
        float | None,
        Option(help="Peak learning rate. 0.003, or 0.0005 on a free pretrained backbone, or less with --from."),
    ] = None,
    weight_decay: float = 0.05,
    augment: Annotated[
        str | None,
        Option(
            help="Any of flip,turn,focus,warp,light,shift,stain,colour,blur,noise,jpeg, or none. Default: from shift "
            "on, or warp,light,colour,blur,noise for a mask, and flip and turn if the parent had them."
        ),
    ] = None,
    no_augment: Annotated[
        str | None, Option(help="Leave out those that would destroy a label, such as colour,stain.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="60,7,13,20", help="Percent for train, val, calibration and test.")
    ] = None,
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
    path_column: shared.PathColumn = None,
    label_column: shared.LabelColumn = None,
    group_column: shared.GroupColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    blank: shared.Blank = None,
    frame: shared.Frame = None,
    max_pixels: shared.MaxPixels = None,
    cache_mb: Annotated[int, Option(min=0, help="Memory for decoded images.")] = 1024,
    credit: shared.Credit = None,
    device: shared.Device = "auto",
    trust_code: shared.TrustCode = False,
    force: shared.Force = False,
) -> None:
    """Train a model with dropout on labelled images."""
    from demur.bundle import Architecture, Bundle, save_bundle
    from demur.bundle.engines import compiled
    from demur.datasets import ImageSet
    from demur.datasets.readers import READERS
    from demur.datasets.splits import with_parts
    from demur.images import DEFAULT_MAX_PIXELS
    from demur.tasks import TASKS
    from demur.triage.views import View

    with needs_torch("demur train"):
        from demur.training import adapting, classifier, preparing
        from demur.training.objectives import OBJECTIVES

    shared.require_free(out, force)
    shares = _shares(split)
    begun = classifier.unfinished_run(out) if resume else {}
    rules = [rule for rule in classifier.RULES if not begun or rule in begun]
    chosen = shared.preprocessing_flags(
        size=size, crop=crop, channels=channels, mean=mean, std=std, interpolation=interpolation,
        antialias=antialias, background=background, intensity=intensity,
    )  # fmt: skip
    older = _parent(parent, out, names_a_network=any([arch, arch_option, pretrained])) if parent else None
    task = task or (older.manifest.task if older else "class")
    flags, objective = (
        preparing.Flags(task, chosen, dropout, credit, seed, freeze_backbone, trust_code),
        OBJECTIVES[task],
    )
    start: preparing.FreshStart | adapting.AdaptedStart
    if older:
        start = adapting.AdaptedStart(older, flags)
    else:
        options = shared.arch_options(arch_option)
        architecture = Architecture(name=arch or objective.usual_architecture, dropout=dropout, options=options)
        start = preparing.FreshStart(architecture, flags, pretrained=pretrained, rules=rules)
    usual_augmentations = begun.get("augment", [*start.symmetries, *objective.usual_augmentations])
    augmentations = _augmentations(augment, no_augment, usual_augmentations)

    table = shared.table_options(path_column, label_column, group_column, images, encoding, blank)
    table = replace(table, guess_group=classifier.LOOKALIKES in rules, group_by_path=classifier.PATHS in rules)
    names = shared.label_names(labels, labels_file, encoding)
    found = READERS[task](data, table, start.labels._replace(names=names and TASKS[task].complete_labels(names)))
    manifest, network = start.network(found)
    labelled = ImageSet(
        found.images,
        manifest.preprocessing,
        frame=frame,
        cache_bytes=cache_mb * 2**20,
        max_pixels=max_pixels or DEFAULT_MAX_PIXELS,
        recognise_as=start.spent.preprocessing(manifest.preprocessing),
    )
    parts = start.split(labelled, shares)
    preparing.require_examples(manifest, labelled, parts["train"], start.labels.known)
    log.info("Images: %s.", ", ".join(f"{len(members)} {part}" for part, members in parts.items()))
    log.info("%s", preparing.outlook(labelled, parts["calibration"], len(manifest.as_task().findings)))

    asked = {"epochs": epochs, "batch_size": batch_size, "learning_rate": lr}
    recipe = classifier.Recipe(
        **start.usual_recipe(parts, batch_size) | {name: value for name, value in asked.items() if value is not None},
        weight_decay=weight_decay,
        augment=augmentations,
        pretrained=pretrained,
        freeze_backbone=freeze_backbone,
        amp=amp,
        seed=seed,
    )
    with preparing.repeatably_on(device):
        trainer = classifier.ClassifierTrainer(network, manifest, labelled, parts, recipe, out, rules=rules)
        checkpoint = trainer.checkpoint_path(classifier.LATEST)
        if checkpoint.exists() and resume:
            trainer.load(classifier.LATEST)
        elif checkpoint.exists() and not force:
            raise DemurError(f"{out} holds an unfinished run. Pass --resume to continue it, or --force to start again.")
        elif resume:
            log.info("No epoch was finished in %s, so training starts from the beginning.", out)
        trainer.train()

    if trainer.accelerator.is_main_process:
        manifest = manifest.replace(symmetries=[name for name in get_args(View) if name in augmentations])
        record = with_parts(start.spent, labelled, parts)
        bundle = Bundle(out.name, manifest).with_weights(trainer.best_network()).with_arrays("splits", record.arrays)
        save_bundle(compiled(bundle, trust_code=trust_code), out)
        checkpoint.unlink()
        on_val = f" ({trainer.in_words(trainer.best['accuracy'])})" if len(parts["val"]) else ""
        print(f"Saved epoch {trainer.best['epoch']}{on_val} in {out}.")
        same_data = f"{data}, with the same flags for its table" if table.is_stated or encoding or blank else data
        print(f"Next: demur calibrate {out} {same_data if len(parts['calibration']) else 'OTHER_IMAGES'}")


def _parent(model: str, out: Path, *, names_a_network: bool) -> "Bundle":
    from demur.bundle import load_bundle, locate

    if names_a_network:
        raise DemurError(f"--from keeps the network of {model}. Leave out --arch, its options and --pretrained.")
    if locate(model).resolve() == out.resolve():
        raise DemurError(f"--out would replace {model} and its certificates. Choose another folder.")
    return load_bundle(model, skip=["graph", "graphs", "int8"])


def _shares(text: str | None) -> list[float] | None:
    if text is None:
        return None
    parts = shared.comma_list(text)
    percents = [float(part) for part in parts if part.replace(".", "", 1).isdecimal()]
    if not len(percents) == len(parts) == 4 or abs(sum(percents) - 100) > 1e-6 or not all(percents[:2]):
        raise DemurError(
            f"--split takes four percentages that add up to 100, such as 60,7,13,20, not {text!r}. "
            "They are for train, val, calibration and test, and only the last two may be 0."
        )
    return [percent / 100 for percent in percents]


def _augmentations(chosen: str | None, left_out: str | None, usual: list[str]) -> tuple[str, ...]:
    from demur.training.augment import AUGMENTATIONS

    names = usual if chosen is None else () if chosen == "none" else shared.comma_list(chosen)
    unwanted = shared.comma_list(left_out) if left_out else ()
    if not set(unwanted) <= set(AUGMENTATIONS):
        raise DemurError(f"--no-augment takes any of {', '.join(AUGMENTATIONS)}, not {left_out!r}.")
    return tuple(name for name in names if name not in unwanted)
