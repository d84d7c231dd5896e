"""`demur history` and `demur rollback`"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from demur.cli import options as shared
from demur.cli.output import as_text
from demur.wording import assumed, counted, listed, stated

if TYPE_CHECKING:
    from demur.bundle import Manifest


def history(model: shared.Model) -> None:
    """List a model's certificates, oldest first."""
    from demur.bundle import load_bundle
    from demur.bundle.history import editions

    manifest = load_bundle(model).manifest
    if manifest.parent:
        print(as_text(f"Adapted from {manifest.parent.name}, version {manifest.parent.version}."))
    for edition in editions(manifest):
        provenance = edition.provenance
        origin = f"{provenance.date}  {provenance.data}" if provenance else "date and data not recorded"
        print(as_text(f"{edition.version}  {origin}{'' if edition in manifest.history else '  (in use)'}"))
        for line in [*_result(edition), *(provenance.caveats if provenance else [])]:
            print(" ", as_text(line))
    if not editions(manifest):
        print(f"{model} has never been calibrated.")


def rollback(
    model: shared.Model,
    version: Annotated[str | None, Argument(help="From `demur history`. Default: the one before the present.")] = None,
) -> None:
    """Return a model to an earlier certificate. Later ones stay in its history."""
    from demur.bundle import load_bundle, save_bundle
    from demur.bundle.history import rolled_back

    bundle = rolled_back(load_bundle(model), version)
    save_bundle(bundle, shared.destination(model, None, force=False))
    print(f"{model} is back at version {bundle.manifest.version}. A running server takes it when it reloads.")
    print(*(f"  {as_text(line)}" for line in _result(bundle.manifest)), sep="\n")


def _result(edition: "Manifest") -> list[str]:
    certificate = edition.valid_certificate
    if certificate is None:
        return ["Void: the model was changed after it was certified." if edition.certificate else "Uncertified."]
    guarantee = certificate.guarantee
    patients = f" of {counted(certificate.units, 'patient')}" if guarantee.per_group and certificate.units else ""
    promises = listed(edition.as_task().promised(guarantee))
    in_full, wrongly = (" in full", "with some finding wrong") if len(certificate.findings) > 1 else ("", "wrongly")
    return [
        f"With {stated(guarantee.confidence)} confidence, {promises}{assumed(guarantee)}.",
        f"It answered {certificate.answered:,} of {counted(certificate.cases, 'image')}{patients}{in_full}, "
        f"{certificate.errors:,} of them {wrongly}.",
        *(
            f"{finding}: {counts.answered:,} of {counts.images:,} answered, {counts.errors:,} wrongly."
            for finding, counts in certificate.findings.items()
        ),
    ]
