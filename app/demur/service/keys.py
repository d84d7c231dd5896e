"""Who is calling, and whether they may."""

import hashlib
import hmac
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from pydantic import SecretStr
from starlette.exceptions import HTTPException

from demur.service.settings import Settings, name_and_key

Role = Literal["client", "reviewer", "operator"]

SETTING: dict[Role, str] = {
    "client": "DEMUR_API_KEYS",
    "reviewer": "DEMUR_REVIEWER_KEYS",
    "operator": "DEMUR_OPERATOR_KEYS",
}


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role | None


ANONYMOUS = Caller("anonymous", None)


class Keys:
    def __init__(self, settings: Settings) -> None:
        self._callers = [
            (_digest(key.get_secret_value().encode()), Caller("client", "client")) for key in settings.api_keys
        ]
        named: dict[Role, list[SecretStr]] = {"reviewer": settings.reviewer_keys, "operator": settings.operator_keys}
        for role, entries in named.items():
            for name, key in map(name_and_key, entries):
                self._callers.append((_digest(key.encode()), Caller(name, role)))
        self.guard_predictions, self.guard_the_rest = bool(settings.api_keys), bool(self._callers)

    def identify(self, authorization: str, allowed: Collection[Role]) -> Caller:
        scheme, _, token = authorization.partition(" ")
        # Digests are all of one length, and every key is tried, so the time taken tells nothing.
        offered = _digest(token.strip(" \t").encode("latin-1"))
        matches = [caller for digest, caller in self._callers if hmac.compare_digest(offered, digest)]
        if not matches or scheme.lower() != "bearer":
            raise HTTPException(
                401, "Send a valid API key as `Authorization: Bearer KEY`.", {"WWW-Authenticate": "Bearer"}
            )
        if matches[0].role not in allowed:
            raise HTTPException(403, f"This needs a key from {' or '.join(SETTING[role] for role in allowed)}.")
        return matches[0]


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
