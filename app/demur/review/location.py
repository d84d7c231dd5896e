"""Tell whether `--database` names a file or PostgreSQL. No message here quotes it, as it may hold a password."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from demur.errors import DatabaseError

SQLITE_URL = "sqlite:///"
POSTGRESQL_URL = re.compile(r"postgres(ql)?(\+\w+)?://")
QUERY = re.compile(r"\?(?=\w+=)")
# Also the forms that libpq does not take, so that a slip is refused rather than made a file's name.
LIKE_A_CONNECTION_STRING = re.compile(
    r"""
    ://
    | ^\W*(jdbc:)?postgres(ql)?(:|//)
    | ^[^/\\]+:(?![/\\]).*@
    | :[^/\\]*@
    | (^|@)[\w.-]+:\d+(/|$)
    | (^|[\s;,'"?&])
      (host|hostaddr|port|dbname|user|service|passfile|options|ssl\w+|connect_timeout|application_name
       |target_session_attrs|server|database|uid)\s*=
    | (password|pwd)\s*=
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Our messages and libpq's may show any other setting. So none may hold what reads as a password.
SECRETS = ("password", "sslpassword", "oauth_client_secret")
MISREAD = re.compile(r"://|:.*@|(password|pwd)\s*=", re.IGNORECASE)
ADVICE = (
    "The database must be a file, a URL such as postgresql://USER:PASSWORD@HOST/NAME, or settings such as "
    "\"host=HOST dbname=NAME password='TWO WORDS'\". In a URL, percent-encode any @, /, ? or % of a name or password."
)


def is_connection_string(text: str) -> bool:
    return bool(LIKE_A_CONNECTION_STRING.search(text.removeprefix(SQLITE_URL)))


def locate(text: str) -> Path | dict[str, str]:
    """The file, or libpq's settings."""
    if not is_connection_string(text):
        return Path(text.removeprefix(SQLITE_URL))
    if os.path.isfile(text):  # noqa: PTH113, since Path raises on a long name, and would quote it
        raise DatabaseError(
            "--database reads as a connection string, but a file has that very name, and may hold decisions. "
            "Rename the file. Then serve it, or move it to PostgreSQL with `demur backup` and `demur restore`."
        )
    settings = _libpq_settings(text.strip())
    if settings is None or not _is_read_as_meant(settings):
        raise DatabaseError(ADVICE)
    return settings


def _libpq_settings(text: str) -> dict[str, str] | None:
    from psycopg import ProgrammingError  # not at the top: SQLite starts sooner without it
    from psycopg.conninfo import conninfo_to_dict

    try:
        scheme = POSTGRESQL_URL.match(text)
        url_or_settings, credentials = _without_credentials(text[scheme.end() :]) if scheme else (text, {})
        return credentials | {name: str(value) for name, value in conninfo_to_dict(url_or_settings).items()}
    except (ProgrammingError, ValueError):  # whose message may quote the password
        return None


def _without_credentials(url: str) -> tuple[str, dict[str, str]]:
    """People leave @, / and ? in a password as they are. libpq would take the rest of it for the host."""
    address, *query = QUERY.split(url, maxsplit=1)
    credentials, _, place = address.rpartition("@")
    user, _, password = credentials.partition(":")
    if "/" in user:  # then the @ is in the name of the database
        user, password, place = "", "", address
    if re.search("@.*/", password):
        raise ValueError("either @ could end the password")
    hosts, _, name = place.partition("/")
    given = {key: unquote(value) for key, value in (("user", user), ("password", password)) if value}
    return "?".join([f"postgresql://{hosts}/{name}", *map(_as_libpq_writes_it, query)]), given


def _as_libpq_writes_it(query: str) -> str:
    """Also take SQLAlchemy's ways: `options=-c+a=b`, and `host=a:1&host=b:2`."""
    parts, places = [], []
    for name, value in (part.split("=", 1) for part in query.split("&") if part):
        if name == "host" and (place := re.fullmatch(r"([^:]+):(\d+)", value)):
            places.append(place.groups())
        else:
            spaced = value.replace("+", "%20") if name == "options" else value
            parts.append(f"{name}={spaced.replace('=', '%3D')}")
    if places:
        hosts, ports = zip(*places, strict=True)
        parts += [f"host={','.join(hosts)}", f"port={','.join(ports)}"]
    return "&".join(parts)


def _is_read_as_meant(settings: dict[str, str]) -> bool:
    has_numbers_for_ports = re.fullmatch(r"[\d,]*", settings.get("port", ""))
    shown = [value for name, value in settings.items() if name not in SECRETS]
    is_cut_short = any("\0" in value for value in settings.values())  # libpq would drop all that follows
    has_a_password_in_its_user = re.search("[:;]", settings.get("user", ""))
    if not has_numbers_for_ports or is_cut_short or has_a_password_in_its_user:
        return False
    return not any(map(MISREAD.search, shown))
