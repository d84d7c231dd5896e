"""Every setting of the service. Each is also the variable DEMUR_<NAME>; docs/operations.md lists them."""

import os
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from demur.images import DEFAULT_MAX_PIXELS
from demur.processes import usable_cores
from demur.runtime.options import EngineName, Precision

MIB = 2**20
ROOT_PATH = r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)+"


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

    @field_validator(
        "models", "shadow", "sources", "allowed_hosts", "api_keys", "reviewer_keys", "operator_keys", mode="before"
    )
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (items := [item.strip() for item in value.split(",") if item.strip()]):
            raise ValueError("give at least one, or leave the variable unset")
        return items

    @field_validator("port", mode="before")
    @classmethod
    def _not_from_kubernetes(cls, value: Any) -> Any:
        """Beside a Service named demur, every pod gets DEMUR_PORT=tcp://ADDRESS:PORT. That is not where to listen."""
        is_injected = isinstance(value, str) and value.startswith(("tcp://", "udp://", "sctp://"))
        return cls.model_fields["port"].default if is_injected else value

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


def host_name(address: str) -> str:
    """`Lab.Example.:8000` is `lab.example`. What is no address at all is empty."""
    try:
        return (urlsplit(f"//{address}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def name_and_key(entry: SecretStr) -> tuple[str, str]:
    name, _, key = entry.get_secret_value().partition(":")
    return name.strip(), key.strip()
