"""A folder keeps each calibration that it has had, and can return to one."""

from demur.bundle.bundle import Bundle
from demur.bundle.manifest import Manifest
from demur.errors import ModelError

# These belong to the folder, not to one calibration. What the model has seen cannot be unseen.
ALWAYS_THE_LATEST = ("graph", "graphs", "splits")


def editions(manifest: Manifest) -> list[Manifest]:
    """Every calibration, the present one included, oldest first."""
    files = {kind: sha for kind, sha in manifest.files.items() if kind not in ALWAYS_THE_LATEST}
    present = [manifest.replace(history=(), files=files)] if manifest.certificate or manifest.provenance else []
    return sorted([*manifest.history, *present], key=number_of)


def number_of(edition: Manifest) -> int:
    return edition.provenance.number if edition.provenance else 1


def retire_certificate(bundle: Bundle) -> Bundle:
    """The model with no certificate, and the one that it had in its history."""
    history = editions(bundle.manifest)
    return bundle.without("reference").with_manifest(history=history, certificate=None, seal=None, provenance=None)


def rolled_back(bundle: Bundle, version: str | None) -> Bundle:
    """The model as it was at that version or, by default, before its present calibration."""
    present = bundle.manifest
    if version is None:
        found = [edition for edition in present.history if number_of(edition) < number_of(present)]
    elif version == present.version:
        raise ModelError(f"{bundle.name} is at version {version} already.")
    else:
        found = [edition for edition in present.history if edition.version == version]
    if not found:
        wanted = f"version {version}" if version else "earlier calibration"
        raise ModelError(f"{bundle.name} has no {wanted}. `demur history` lists what it has.")

    edition = found[-1]
    latest = {kind: sha for kind, sha in present.files.items() if kind in ALWAYS_THE_LATEST}
    others = [other for other in editions(present) if other != edition]
    manifest = edition.replace(files=edition.files | latest, history=others)
    files = {kind: bundle.content(kind, sha) for kind, sha in manifest.files.items()}
    return Bundle(bundle.name, manifest, files, bundle.folder)
