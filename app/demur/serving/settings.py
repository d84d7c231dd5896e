"""Every setting of the service. Each is also the variable DEMUR_<NAME>; docs/operations.md lists them."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AnyHttpUrl,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from demur.images import DEFAULT_MAX_PIXELS
from demur.processes import usable_cores
from demur.runtime.options import EngineName, Precision
from demur.schema.outbox import Destination
from demur.serving.dicom_settings import Caller, Peer, Route, title

MIB = 2**20
WEBHOOK_SECRET = r"(whsec_)?([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2,3}={0,2})?"
MAKING_A_SECRET = "such as whsec_$(openssl rand -base64 32)"
ROOT_PATH = r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)+"

LISTS = (
    *("models", "shadow", "sources", "allowed_hosts", "api_keys", "reviewer_keys", "operator_keys"),
    *("dicom_callers", "dicom_route", "webhook_secret"),
)
# Settings that would do nothing without one of some others.
NEEDS = {
    **dict.fromkeys(("dicom_port", "dicom_peer", "inbox", "webhook"), ("database",)),
    **dict.fromkeys(("dicom_callers", "dicom_route"), ("dicom_port",)),
    **dict.fromkeys(("dicom_key", "dicom_callers_ca"), ("dicom_certificate",)),
    **dict.fromkeys(("dicom_reports", "dicom_peer_ca"), ("dicom_peer",)),
    "dicom_title": ("dicom_port", "dicom_peer"),
}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="DEMUR_", env_ignore_empty=True, frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )

    models: Annotated[list[str], NoDecode] = []
    shadow: Annotated[list[str], NoDecode] = []
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    root_path: str = Field("", pattern=f"^({ROOT_PATH})?$")
    allowed_hosts: Annotated[list[str], NoDecode] = []
    api_keys: Annotated[list[SecretStr], NoDecode] = []
    reviewer_keys: Annotated[list[SecretStr], NoDecode] = []
    operator_keys: Annotated[list[SecretStr], NoDecode] = []
    trust_code: bool = False

    samples: int | None = None
    threshold: float | None = None
    precision: Precision | None = None

    on_drift: Literal["withdraw", "abstain"] = "withdraw"
    sources: Annotated[list[str], NoDecode] = []
    max_sources: PositiveInt = 100
    database: SecretStr | None = None  # a URL may hold a password
    audit_rate: float = Field(0.02, ge=0, le=1)
    second_reading_share: float = Field(0.1, gt=0, le=1)
    second_reading_seconds: PositiveFloat = 3 * 86_400
    review_hold_seconds: PositiveFloat = 300
    case_overdue_seconds: PositiveFloat = 3600
    image_retention_days: PositiveFloat = 90
    max_stored_image_bytes: PositiveInt = 10 * 1024 * MIB

    dicom_port: int | None = Field(None, ge=0, le=65535)
    dicom_title: str = "DEMUR"
    dicom_callers: Annotated[list[str], NoDecode] = []
    dicom_route: Annotated[list[str], NoDecode] = []
    dicom_peer: str | None = None
    dicom_reports: Literal["image", "study"] = "image"
    dicom_institution: str = Field("Demur", pattern=r"^[^\x00-\x1f\\]{1,64}$")
    dicom_certificate: FilePath | None = None
    dicom_key: FilePath | None = None
    dicom_callers_ca: FilePath | None = None
    dicom_peer_ca: FilePath | None = None
    dicom_max_associations: PositiveInt = 10
    dicom_idle_seconds: PositiveFloat = 60
    inbox: Path | None = None
    inbox_settle_seconds: PositiveFloat = 2
    quiet_seconds: PositiveFloat = 60
    webhook: SecretStr | None = None  # a URL may hold a token
    webhook_secret: Annotated[list[SecretStr], NoDecode] = []
    delivery_timeout_seconds: float = Field(15, gt=0, le=600)

    device: str = "auto"
    engine: EngineName = "split"
    workers: PositiveInt | None = None
    threads: PositiveInt | None = None
    memory_budget_bytes: PositiveInt | None = None
    max_batch_size: PositiveInt = 16

    max_body_bytes: PositiveInt = 64 * MIB
    max_pixels: PositiveInt = DEFAULT_MAX_PIXELS
    max_batch_files: PositiveInt = 64
    max_queue: PositiveInt = 128
    max_queued_bytes: PositiveInt = 256 * MIB
    request_timeout_seconds: PositiveFloat = 30
    upload_timeout_seconds: PositiveFloat = 10

    @field_validator(*LISTS, mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (items := [item.strip() for item in value.split(",") if item.strip()]):
            raise ValueError("give at least one, or leave the variable unset")
        return items

    @field_validator("port", "dicom_port", mode="before")
    @classmethod
    def _not_from_kubernetes(cls, value: Any, field: ValidationInfo) -> Any:
        """Beside a Service named demur, every pod gets DEMUR_PORT=tcp://ADDRESS:PORT. That is not where to listen."""
        is_injected = isinstance(value, str) and value.startswith(("tcp://", "udp://", "sctp://"))
        return cls.model_fields[str(field.field_name)].default if is_injected else value

    @field_validator("root_path", mode="before")
    @classmethod
    def _with_one_slash(cls, value: Any) -> Any:
        return f"/{value.strip('/')}".rstrip("/") if isinstance(value, str) else value

    @field_validator("allowed_hosts")
    @classmethod
    def _as_host_names(cls, entries: list[str]) -> list[str]:
        """People also write them with a port, or as a URL."""
        names = [host_name(entry.rpartition("://")[2]) for entry in entries]
        if not all(names):
            raise ValueError("give names such as demur.example.org or *.example.org, and IPv6 addresses in brackets")
        return names

    @field_validator("shadow")
    @classmethod
    def _one_for_each_name(cls, entries: list[str]) -> list[str]:
        pairs = [entry.partition("=") for entry in entries]
        if not all(name and folder for name, _, folder in pairs):
            raise ValueError("give each as NAME=FOLDER, where NAME is the live model's")
        if len({name for name, _, _ in pairs}) < len(pairs):
            raise ValueError("a model can have only one shadow")
        return entries

    @field_validator("database", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("reviewer_keys", "operator_keys")
    @classmethod
    def _named(cls, entries: list[SecretStr]) -> list[SecretStr]:
        if not all(name and key for name, key in map(name_and_key, entries)):
            raise ValueError("give each as NAME:KEY, since the name goes on the record")
        return entries

    @field_validator("dicom_title")
    @classmethod
    def _as_a_title(cls, text: str) -> str:
        return title(text)

    @field_validator("dicom_callers", "dicom_route", "dicom_peer")
    @classmethod
    def _well_formed(cls, value: list[str] | str | None, field: ValidationInfo) -> list[str] | str | None:
        parse = {"dicom_callers": Caller.parse, "dicom_route": Route.parse, "dicom_peer": Peer.parse}
        for entry in [value] if isinstance(value, str) else value or []:
            parse[str(field.field_name)](entry)
        return value

    @field_validator("webhook")
    @classmethod
    def _a_web_address(cls, url: SecretStr | None) -> SecretStr | None:
        try:
            if url is not None:
                AnyHttpUrl(url.get_secret_value())
        except ValueError:
            raise ValueError("give an address that begins with https:// or http://") from None
        return url

    @field_validator("webhook_secret")
    @classmethod
    def _as_the_standard_has_them(cls, secrets: list[SecretStr]) -> list[SecretStr]:
        if not all(re.fullmatch(WEBHOOK_SECRET, secret.get_secret_value()) for secret in secrets):
            raise ValueError(f"give at least 24 random bytes in base64, {MAKING_A_SECRET}")
        return secrets

    @property
    def destinations(self) -> list[Destination]:
        """Where this server delivers results."""
        given: dict[Destination, object] = {"dicom": self.dicom_peer, "inbox": self.inbox, "webhook": self.webhook}
        return [destination for destination, setting in given.items() if setting is not None]

    @property
    def cores(self) -> int:
        return self.threads or usable_cores()

    @property
    def has_keys(self) -> bool:
        return bool(self.api_keys or self.reviewer_keys or self.operator_keys)

    def covers(self, source: str) -> bool:
        return not self.sources or source in self.sources

    @property
    def batch_limit(self) -> int:
        return min(self.max_batch_files, self.max_queue)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.max_queued_bytes < self.max_body_bytes:
            raise ValueError("max_queued_bytes is below max_body_bytes, so the largest body could never be served")
        if self.audit_rate and "audit_rate" in self.model_fields_set and self.database is None:
            raise ValueError("--audit-rate needs --database, where the audited images wait for a person")
        if self.shadow and self.database is None:
            raise ValueError("--shadow needs --database, which is the only place that its answers go")
        named = [name_and_key(entry)[1] for entry in (*self.reviewer_keys, *self.operator_keys)]
        if len(set(named) - {key.get_secret_value() for key in self.api_keys}) < len(named):
            raise ValueError("each reviewer and operator needs a key of their own")
        return self

    @model_validator(mode="after")
    def _check_the_doors(self) -> Self:
        given = {name for name in self.model_fields_set if getattr(self, name) != Settings.model_fields[name].default}
        for name, needed in NEEDS.items():
            if name in given and given.isdisjoint(needed):
                raise ValueError(f"{_as_typed(name)} needs {' or '.join(map(_as_typed, needed))}")
        if self.webhook is not None and not self.webhook_secret:
            raise ValueError(f"--webhook needs DEMUR_WEBHOOK_SECRET to sign with, {MAKING_A_SECRET}")
        if self.dicom_port is not None and not self.dicom_callers and not is_loopback(self.host):
            raise ValueError(f"on {self.host}, anyone could send DICOM. Name who may with --dicom-callers")
        return self


def _as_typed(setting: str) -> str:
    is_only_a_variable = setting.endswith(("_certificate", "_key", "_ca"))
    return f"DEMUR_{setting.upper()}" if is_only_a_variable else f"--{setting.replace('_', '-')}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def host_name(address: str) -> str:
    """`Lab.Example.:8000` is `lab.example`. What is no address at all is empty."""
    try:
        return (urlsplit(f"//{address}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def name_and_key(entry: SecretStr) -> tuple[str, str]:
    name, _, key = entry.get_secret_value().partition(":")
    return name.strip(), key.strip()
