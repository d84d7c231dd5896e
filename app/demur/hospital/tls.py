"""TLS for DICOM, from the operator's files."""

import ssl
from pathlib import Path

from demur.errors import DemurError
from demur.serving.settings import Settings


def for_callers(settings: Settings) -> ssl.SSLContext | None:
    """With an authority, each caller must show a certificate too."""
    if settings.dicom_certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _identify(context, settings.dicom_certificate, settings.dicom_key)
    if settings.dicom_callers_ca is not None:
        _trust(context, settings.dicom_callers_ca)
    return context


def for_the_peer(authority: Path | None, certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """The peer's certificate must name its host."""
    if authority is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    _trust(context, authority)
    if certificate is not None:
        _identify(context, certificate, key)
    return context


def _identify(context: ssl.SSLContext, certificate: Path, key: Path | None) -> None:
    try:
        context.load_cert_chain(certificate, key, password="")  # or it would wait for one to be typed
    except ssl.SSLError:
        raise DemurError(
            f"{certificate} and DEMUR_DICOM_KEY must be a TLS certificate and its key, in PEM and with no password."
        ) from None


def _trust(context: ssl.SSLContext, authority: Path) -> None:
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_verify_locations(authority)
    except ssl.SSLError:
        raise DemurError(f"{authority} holds no TLS certificate in PEM.") from None
