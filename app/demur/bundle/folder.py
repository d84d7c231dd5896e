"""Load and save model folders."""

import json
from collections.abc import Collection
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from demur.bundle.bundle import Bundle
from demur.bundle.files import FileKind, file_name, read_checked
from demur.bundle.manifest import FORMAT, Manifest
from demur.errors import ModelError
from demur.images.files import printable
from demur.storage import atomic_write, shipped
from demur.values import explain

MANIFEST = "model.json"
BUNDLED = ("digits", "blood-cells", "fetal-head")


def is_bundled(folder: Path) -> bool:
    return folder.resolve() in [(shipped("models") / name).resolve() for name in BUNDLED]


def models_in(folder: Path) -> list[Path]:
    """The model folders in a folder of them: by name, but with `digits` first."""
    found = (manifest.parent for manifest in folder.glob(f"*/{MANIFEST}"))
    return sorted(found, key=lambda model: (model.name != BUNDLED[0], model.name))


def locate(model: str | PathLike[str]) -> Path:
    """A model folder, or else a bundled model of that name."""
    if (Path(model) / MANIFEST).is_file():
        return Path(model)
    if str(model) in BUNDLED:
        return shipped("models") / model
    raise ModelError(
        f"{model} is neither a folder with a {MANIFEST} nor a bundled model ({', '.join(BUNDLED)}). "
        "`demur import` makes a folder from a checkpoint."
    )


def load_bundle(model: str | PathLike[str], *, skip: Collection[FileKind] = ()) -> Bundle:
    """Every file is checked against its hash. Those in `skip` are not read."""
    folder = locate(model)
    manifest = _parse_manifest(folder / MANIFEST)
    for needed in ["weights", *(["familiarity"] if manifest.policy.familiarity else [])]:
        if needed not in manifest.files:
            raise ModelError(f"{folder / MANIFEST} is damaged: it lists no {needed} file.")
    files = {kind: read_checked(folder, kind, sha) for kind, sha in manifest.files.items() if kind not in skip}
    return Bundle(printable(folder.name or folder.resolve().name), manifest, files, folder)


def save_bundle(bundle: Bundle, folder: Path) -> None:
    """Files are named after their content and the manifest goes last, so the change is atomic."""
    manifest = bundle.manifest
    listed = {
        file_name(kind, sha): (kind, sha) for each in (*manifest.history, manifest) for kind, sha in each.files.items()
    }
    is_own_folder = bundle.folder is not None and bundle.folder.resolve() == folder.resolve()
    with ExitStack() as undo:
        for name, (kind, sha) in listed.items():
            is_history = manifest.files.get(kind) != sha
            if is_history and is_own_folder:
                continue  # it is there already
            path = folder / name
            content = bundle.content(kind, sha)
            if not path.exists():
                undo.callback(_remove, path)
            elif path.read_bytes() == content:
                continue
            with atomic_write(path) as file:
                file.write(content)
        with atomic_write(folder / MANIFEST) as file:
            file.write(manifest.model_dump_json(indent=2).encode() + b"\n")
        undo.pop_all()
    _remove_unlisted(folder, listed)


def _remove(path: Path) -> None:
    if path.exists():  # on a read-only disk, unlinking fails even where there is nothing
        path.unlink()


def _remove_unlisted(folder: Path, listed: Collection[str]) -> None:
    """Files that were replaced, and the drafts of a save that was killed."""
    for kind in get_args(FileKind):
        pattern = file_name(kind, "?" * 12)
        for path in [*folder.glob(pattern), *folder.glob(f".{pattern}.*")]:
            if path.name not in listed:
                path.unlink()


def _parse_manifest(path: Path) -> Manifest:
    try:
        fields = json.loads(path.read_bytes())
        found = fields.get("format") if isinstance(fields, dict) else None
        if found != FORMAT:
            raise ModelError(f"{path} has format {found!r}, and this Demur reads format {FORMAT}. Upgrade Demur.")
        return Manifest.model_validate(fields)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        raise ModelError(f"{path} is not a valid manifest: {explain(error)}") from None
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from None
