"""Arguments that several commands share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from demur.errors import DemurError
from demur.review.location import is_connection_string
from demur.runtime import options as runtime
from demur.schema import TaskName
from demur.storage import cache_dir

if TYPE_CHECKING:
    from demur.bundle import Bundle
    from demur.datasets import ImageSet
    from demur.datasets.columns import TableOptions

Model = Annotated[str, Argument(help="A model folder, or the name of a bundled model.")]
Data = Annotated[Path, Argument(help="Labelled images: a folder, an .npz or a CSV table.")]
Database = Annotated[str, Argument(help="The review database: a SQLite file, or what libpq takes for PostgreSQL.")]
Paths = Annotated[list[Path], Argument(help="Image files, or folders of them.")]
Device = Annotated[str, Option(envvar="DEMUR_DEVICE", help="auto, cpu, cuda or cuda:N.")]
Engine = Annotated[Literal["split", "replicate"], Option(help="replicate runs each sample whole: a slow baseline.")]
Samples = Annotated[int | None, Option(help="How many dropout samples to draw, instead of the model's own.")]
Threshold = Annotated[float | None, Option(help="Abstain above this score, instead of the model's threshold.")]
Precision = Annotated[
    runtime.Precision | None, Option(help="Instead of the model's own. int8 is for a CPU; tf32 and float16 for CUDA.")
]
TrustCode = Annotated[bool, Option("--trust-code", help="Allow a python: architecture to run its code.")]
Frame = Annotated[int | None, Option(min=0, help="The frame to read from multi-frame files, from 0.")]
MaxPixels = Annotated[int | None, Option(min=1, envvar="DEMUR_MAX_PIXELS", help="Default: 100 million.")]
Seed = Annotated[int, Option(min=0, help="One seed gives one result.")]
Force = Annotated[bool, Option("--force", help="Replace a model that is already in the output folder.")]
Credit = Annotated[str | None, Option(help="Whom the data or weights come from. Stored with the model.")]

PathColumn = Annotated[str | None, Option(help="For a table: the column of image files or ids.")]
LabelColumn = Annotated[str | None, Option(help="For a table: the column of labels, lists or masks.")]
GroupColumn = Annotated[str | None, Option(help="For a table: the column of patients, or none.")]
Images = Annotated[list[Path] | None, Option(metavar="DIR", help="For a table: where its images are. Repeatable.")]
Encoding = Annotated[str | None, Option(help="Of a table or labels file that is not Unicode, such as cp1250.")]
Blank = Annotated[
    str | None,
    Option(
        metavar="LABEL|skip",
        help="What a blank label means (absent for findings, empty for a mask), or skip for those images.",
    ),
]

Task = Annotated[
    TaskName | None, Option(help="One class for each image (the default), several findings, or a mask of its pixels.")
]
ARCHITECTURES = (
    "compact-cnn, four-block-cnn, bayesian-cnn, torchvision:NAME, timm:NAME or python:module:factory. "
    "For a mask, compact-unet or smp:NAME."
)
ArchOptions = Annotated[
    list[str] | None,
    Option("--arch-option", metavar="NAME=VALUE", help="An argument for the architecture. Repeatable."),
]
Dropout = Annotated[
    float | None, Option(metavar="P", help="The dropout rate before the classifier. Adds one if needed.")
]

Size = Annotated[int | None, Option(help="The side of the network's square input, in pixels.")]
Crop = Annotated[str | None, Option(help="The central share of the shorter side to keep, or none to squash.")]
Channels = Annotated[int | None, Option(help="1 for grey, 3 for colour.")]
Mean = Annotated[str | None, Option(help="Subtracted from values of 0 to 1: one number, or R,G,B.")]
Std = Annotated[str | None, Option(help="What they are then divided by.")]
Interpolation = Annotated[
    Literal["bilinear", "bicubic", "lanczos", "nearest"] | None, Option(help="The resize filter.")
]
Antialias = Annotated[bool, Option(help="Off resizes as torch's interpolate does by default.")]
Background = Annotated[str, Option(help="The colour behind transparent pixels: a name or #rrggbb.")]
Intensity = Annotated[str, Option(help="How sample values become 0 to 1: full, minmax or LOW:HIGH.")]


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(","))


def label_names(labels: str | None, labels_file: Path | None, encoding: str | None) -> tuple[str, ...] | None:
    from demur.datasets.labels import read_labels

    if labels_file:
        return read_labels(labels_file, encoding)
    return comma_list(labels) if labels else None


def pair(text: str, flag: str, shape: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not name:
        raise DemurError(f"{flag} takes {shape}, not {text!r}.")
    return name, value


def require_free(out: Path, force: bool) -> None:
    if (out / "model.json").exists() and not force:
        raise DemurError(f"{out} already holds a model. Choose another --out, or pass --force to replace it.")


def destination(model: str, out: Path | None, force: bool) -> Path:
    """Where a changed model is saved."""
    from demur.bundle import is_bundled, locate

    folder = locate(model)
    if out is None and is_bundled(folder):
        raise DemurError(f"{model} comes with Demur and stays as it is. Pass --out DIR for the calibrated copy.")
    if out is not None and out.resolve() != folder.resolve():
        require_free(out, force)
    return out or folder


def name_of(data: Path) -> str:
    """With its folder, since so many are called labels.csv or test."""
    from demur.images.files import printable

    return printable(Path(*data.resolve().parts[-2:]))


def images_for(
    bundle: "Bundle", data: Path, table: "TableOptions", frame: int | None, max_pixels: int | None
) -> "ImageSet":
    """Labelled images as a model sees them, and as it would remember them."""
    from demur.datasets import ImageSet
    from demur.datasets.labels import Labels
    from demur.datasets.readers import READERS
    from demur.datasets.record import Record
    from demur.images import DEFAULT_MAX_PIXELS

    manifest, preprocessing = bundle.manifest, bundle.manifest.preprocessing
    return ImageSet(
        READERS[manifest.task](data, table, Labels(manifest.labels, mask_values=manifest.mask_values)).images,
        preprocessing,
        frame=frame,
        max_pixels=max_pixels or DEFAULT_MAX_PIXELS,
        recognise_as=Record(bundle.arrays("splits")).preprocessing(preprocessing),
    )


def sampler_options(device: str, engine: runtime.EngineName = "split") -> runtime.SamplerOptions:
    return runtime.SamplerOptions(device=device, engine=engine, cache_dir=cache_dir())


def table_options(
    path: str | None,
    label: str | None,
    group: str | None,
    images: list[Path] | None,
    encoding: str | None,
    blank: str | None,
) -> "TableOptions":
    from demur.datasets.columns import TableOptions

    return TableOptions(
        path_column=path, label_column=label, group_column=group, images=images or (), encoding=encoding, blank=blank
    )


def arch_options(options: list[str] | None) -> dict[str, Any]:
    def parsed(value: str) -> Any:
        try:
            return json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
        except ValueError:
            return value

    pairs = [pair(option, "--arch-option", "NAME=VALUE") for option in options or []]
    return {key: parsed(value) for key, value in pairs}


def preprocessing_flags(**flags: Any) -> dict[str, Any]:
    """The `Preprocessing` fields that the flags set."""
    from PIL import ImageColor

    fields = {key: value for key, value in flags.items() if value is not None}
    fields |= {key: comma_list(flags[key]) for key in ("mean", "std") if flags[key]}
    if flags["crop"] == "none":
        fields["crop"] = None
    if ":" in flags["intensity"]:
        fields["intensity"] = flags["intensity"].split(":")
    elif flags["intensity"] not in ("full", "minmax"):
        raise DemurError(f"--intensity takes full, minmax or LOW:HIGH, not {flags['intensity']!r}.")
    try:
        fields["background"] = ImageColor.getcolor(flags["background"], "RGB")
    except ValueError:
        raise DemurError(f"--background takes a colour's name or #rrggbb, not {flags['background']!r}.") from None
    return fields


def file_name(text: str) -> Path:
    """Arguments get swapped, and a password must not end in a file's name or in an error about it."""
    if is_connection_string(text):
        raise DemurError("A connection string stands where a file or folder should. See --help for the order.")
    return Path(text)
