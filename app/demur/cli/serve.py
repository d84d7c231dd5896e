"""`demur serve`"""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from demur.cli import options as shared


def serve(
    models: Annotated[
        list[str] | None,
        Argument(help="Model folders, folders of them, or bundled names. Default: every bundled model."),
    ] = None,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, Option(help="Default: 8000. 0 takes a free one.")] = None,
    root_path: Annotated[str | None, Option(help="The prefix under which a proxy offers it, such as /demur.")] = None,
    allowed_hosts: Annotated[
        str | None, Option(metavar="NAME,...", help="The names under which browsers reach it, besides localhost.")
    ] = None,
    database: Annotated[
        str | None, Option(metavar="FILE|URL", help="Store decisions for review: a SQLite file, or what libpq takes.")
    ] = None,
    audit_rate: Annotated[
        float | None, Option(help="The share of all traffic that a person checks. Default: 0.02.")
    ] = None,
    on_drift: Annotated[
        Literal["withdraw", "abstain"] | None, Option(help="Withdraw the guarantee (the default), or also abstain.")
    ] = None,
    sources: Annotated[
        str | None, Option(metavar="NAME,...", help="The sources that the guarantee covers. Default: any.")
    ] = None,
    shadow: Annotated[
        list[str] | None,
        Option(metavar="NAME=FOLDER", help="Try that folder's model on NAME's images, unseen by callers. Repeatable."),
    ] = None,
    dicom_port: Annotated[int | None, Option(help="Take images by DICOM on this port, such as 11112.")] = None,
    dicom_title: Annotated[str | None, Option(metavar="AE", help="Demur's own AE title. Default: DEMUR.")] = None,
    dicom_callers: Annotated[
        str | None, Option(metavar="AE[@ADDRESS],...", help="Who may send DICOM. It is needed beyond loopback.")
    ] = None,
    dicom_route: Annotated[
        list[str] | None,
        Option(metavar="MODEL:FIELD=PATTERN", help="Pick a model by title, modality or description. Repeatable."),
    ] = None,
    dicom_peer: Annotated[
        str | None, Option(metavar="AE@HOST:PORT", help="Send DICOM reports and Segmentations there.")
    ] = None,
    dicom_reports: Annotated[
        Literal["image", "study"] | None, Option(help="One report for each image (the default), or for each study.")
    ] = None,
    inbox: Annotated[Path | None, Option(metavar="DIR", help="Decide the files that are put in this folder.")] = None,
    quiet_seconds: Annotated[
        float | None, Option(help="After so long with no new image, a study or a subfolder is closed. Default: 60.")
    ] = None,
    webhook: Annotated[
        str | None, Option(metavar="URL", help="Post results there, signed with DEMUR_WEBHOOK_SECRET.")
    ] = None,
    device: Annotated[str | None, Option(help="auto (the default), cpu, cuda or cuda:N.")] = None,
    engine: Annotated[Literal["split", "replicate"] | None, Option(help="replicate is the slow baseline.")] = None,
    samples: shared.Samples = None,
    threshold: shared.Threshold = None,
    precision: shared.Precision = None,
    workers: Annotated[
        int | None, Option(help="Processes that decode images and run the models. Default: one for each core, up to 4.")
    ] = None,
    threads: Annotated[int | None, Option(help="The cores to use in all. Default: all that it may.")] = None,
    trust_code: shared.TrustCode = False,
) -> None:
    """Serve models over HTTP, and to a PACS or a folder. Each flag is also a variable, such as DEMUR_PORT."""
    from demur.service import Settings, run

    for model in models or []:
        if not os.path.isdir(model):  # noqa: PTH112, since Path raises on a long name, and would quote it
            shared.file_name(model)
    flags: dict[str, Any] = {
        "models": models or None,
        "host": host,
        "port": port,
        "root_path": root_path,
        "allowed_hosts": allowed_hosts,
        "database": database,
        "audit_rate": audit_rate,
        "on_drift": on_drift,
        "sources": sources,
        "shadow": shadow or None,
        "dicom_port": dicom_port,
        "dicom_title": dicom_title,
        "dicom_callers": dicom_callers,
        "dicom_route": dicom_route or None,
        "dicom_peer": dicom_peer,
        "dicom_reports": dicom_reports,
        "inbox": inbox,
        "quiet_seconds": quiet_seconds,
        "webhook": webhook,
        "device": device,
        "engine": engine,
        "samples": samples,
        "threshold": threshold,
        "precision": precision,
        "workers": workers,
        "threads": threads,
        "trust_code": trust_code or None,
    }
    run(Settings(**{name: value for name, value in flags.items() if value is not None}))
