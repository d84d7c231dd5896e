"""The base of the validated values that are stored in a model folder."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict, ValidationError


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def explain(error: ValidationError) -> str:
    """What failed validation, on one line and without the input, which may be a secret."""
    faults = [
        (".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")) for fault in error.errors()
    ]
    return "; ".join(f"{field}: {message}" if field else message for field, message in faults)


def digest(fields: object) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:12]
