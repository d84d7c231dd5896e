"""The text that clients may give as a source or a case."""

from typing import Annotated

from pydantic import BeforeValidator, StringConstraints

MAX_SOURCE_LENGTH, MAX_CASE_LENGTH = 64, 128


def _plain_text(value: object) -> object:
    if isinstance(value, str) and not value.isprintable():
        raise ValueError("it may hold no control characters")
    return value


SourceName = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=MAX_SOURCE_LENGTH), BeforeValidator(_plain_text)
]
CaseId = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=MAX_CASE_LENGTH), BeforeValidator(_plain_text)
]
Name = Annotated[str, StringConstraints(max_length=255), BeforeValidator(_plain_text)]  # of a model, decision or holder
