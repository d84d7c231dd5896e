"""`demur serve`"""

import os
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
    """Serve models over HTTP. Each flag is also a variable, such as DEMUR_PORT."""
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
