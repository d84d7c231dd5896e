"""Every setting of the service. Each is also the variable DEMUR_<NAME>; docs/operations.md lists them."""

from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from demur.images import DEFAULT_MAX_PIXELS
from demur.runtime.options import EngineName, Precision

MIB = 2**20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DEMUR_", env_ignore_empty=True, frozen=True)

    models: Annotated[list[str], NoDecode] = []
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    api_keys: Annotated[list[SecretStr], NoDecode] = []
    trust_code: bool = False

    samples: int | None = None
    threshold: float | None = None
    precision: Precision | None = None

    device: str = "auto"
    engine: EngineName = "split"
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

    @field_validator("models", "api_keys", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (items := [item.strip() for item in value.split(",") if item.strip()]):
            raise ValueError("give at least one, or leave the variable unset")
        return items

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.max_queued_bytes < self.max_body_bytes:
            raise ValueError("max_queued_bytes is below max_body_bytes, so the largest body could never be served")
        return self
