"""Keep other web sites out. Any page that a member of staff opens can make their browser send requests here."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from starlette.exceptions import HTTPException

from demur.serving.settings import Settings, host_name, is_loopback

READING_METHODS = ("GET", "HEAD", "OPTIONS")
OPEN_TO_ANY_HOST = ("/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready")  # asked for by address
OWN_PAGE_HEADER = "x-demur-page"
DEFAULT_PORTS = (":80", ":443")
FORWARDED_HOST = re.compile(r'\bhost="?([^";,]+)', re.IGNORECASE)  # RFC 7239


class Sites:
    def __init__(self, settings: Settings) -> None:
        self._allowed = settings.allowed_hosts
        self._checks_host = bool(self._allowed) or (settings.database is not None and not settings.has_keys)

    def require_known_host(self, path: str, headers: Mapping[str, str], own_address: str | None) -> None:
        """By DNS rebinding, a foreign page can reach this server under that page's own name, and then read it."""
        if not self._checks_host or path in OPEN_TO_ANY_HOST or "host" not in headers:
            return
        host = host_name(headers["host"])
        if not (is_loopback(host) or host == own_address or "*" in self._allowed or self._is_listed(host)):
            raise HTTPException(403, "This server does not answer to that host name. Add it to --allowed-hosts.")

    def require_own_site(self, method: str, headers: Mapping[str, str]) -> None:
        if method not in READING_METHODS and self._is_from_another_site(headers):
            raise HTTPException(
                403, "A page of another site may change nothing here. If it is yours, add its host to --allowed-hosts."
            )

    def _is_from_another_site(self, headers: Mapping[str, str]) -> bool:
        """Browsers say where a request comes from, and a page cannot change that. Other programs say nothing."""
        origin, fetch_site = headers.get("origin"), headers.get("sec-fetch-site")
        if origin is None and fetch_site is None:
            return False
        origin_address = (origin or "").partition("://")[2]
        # A browser sends no key by itself, and lets a page add one only where a proxy has granted that by CORS.
        has_a_key = headers.get("authorization", "").lower().startswith("bearer ")
        if has_a_key or self._is_listed(host_name(origin_address)):
            return False
        if fetch_site is not None:
            return fetch_site not in ("same-origin", "none")

        # Over plain HTTP there is only the origin, and a proxy may have replaced the host to compare it with.
        # So our pages also send a header, which no page of another site may add.
        if OWN_PAGE_HEADER in headers:
            return False
        own_addresses = [
            headers.get("host", ""),
            *headers.get("x-forwarded-host", "").split(","),
            *FORWARDED_HOST.findall(headers.get("forwarded", "")),
        ]
        return not any(_is_same_address(origin_address, own.strip()) for own in own_addresses if own)

    def _is_listed(self, host: str) -> bool:
        return any(fnmatchcase(host, pattern) for pattern in self._allowed if pattern != "*")


def _is_same_address(origin: str, own: str) -> bool:
    """An origin leaves a default port out, and nginx's `$host` any port."""
    own = own.lower()
    if own == host_name(own) or own.endswith(DEFAULT_PORTS):
        return host_name(origin) == host_name(own)
    return origin.lower() == own
