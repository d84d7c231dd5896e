"""What a client may say about an image, and the warning for whatever else it says."""

import logging
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Literal, TypeVar
from urllib.parse import quote

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, StringConstraints, ValidationError
from starlette.requests import Request

from demur.decision import DEFAULT_SOURCE, DEFAULT_TOP_K, MAX_CASE_LENGTH, MAX_SOURCE_LENGTH, Upload, is_plain_text
from demur.errors import RefusedError, SingleFrameError
from demur.values import explain

log = logging.getLogger(__name__)

MAX_WARNINGS, MAX_NAME_SHOWN = 10, 40

Fields = Mapping[str, object]
Result = TypeVar("Result")


def _number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _plain_text(text: str) -> str:
    if not is_plain_text(text):
        raise ValueError("it may hold no control characters")
    return text


# The length is checked first, since a value in JSON may be as long as the body.
AS_TEXT, PLAIN = BeforeValidator(_number_as_text), AfterValidator(_plain_text)
SourceName = Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_SOURCE_LENGTH), AS_TEXT, PLAIN]
CaseId = Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_CASE_LENGTH), AS_TEXT, PLAIN]
Name = Annotated[str, StringConstraints(max_length=255), PLAIN]  # of a model, decision or holder


class Options(BaseModel):
    top_k: int = Field(DEFAULT_TOP_K, ge=1, description="How many classes to list.")
    include: Literal["samples"] | None = Field(None, description="`samples` adds `draws`.")
    frame: int | None = Field(None, ge=0, description="The frame of a multi-frame file, from 0.")
    source: SourceName = Field(DEFAULT_SOURCE, description="The device or site that made the image.")
    case: CaseId | None = Field(None, description="The slide, study or patient that it belongs to.")


OPTIONS = tuple(Options.model_fields)
IDS = ("source", "case")
DEFAULTS = Options()
NO_FIELDS: Fields = {}


def upload_of(
    request: Request, content: bytes, fields: Fields, known: Collection[str] = OPTIONS, *, body_first: bool = False
) -> Upload:
    """`fields` came beside the image, in a form or in JSON. `known` are the options that the route takes."""
    options, usual = DEFAULTS, NO_FIELDS
    if fields or request.scope["query_string"]:
        in_query = _given(request, last_given(request.query_params.multi_items()), known)
        in_body = _usable(request, _given(request, fields, known))
        usual, other = (in_body, in_query) if body_first else (in_query, in_body)
        options = _merged(request, usual, other, ignored="query" if body_first else "body")
        _warn_of_repeats(request, in_query)
    request.state.frame_is_in_its_usual_place = "frame" in usual
    return Upload(
        content,
        frame=options.frame,
        source=options.source,
        case=options.case,
        model=request.path_params.get("name"),
        top_k=options.top_k,
        draws=options.include == "samples",
        request_id=request.state.request_id,
    )


async def ignoring_a_stray_frame(
    request: Request, uploads: list[Upload], attempt: Callable[[list[Upload]], Awaitable[Result]]
) -> Result:
    """Outside its usual place, `frame` may be the client's own word, such as a camera's count of its pictures.

    Nothing is misread without it, since a file of several frames is then refused.
    """
    try:
        return await attempt(uploads)
    except SingleFrameError:
        if request.state.frame_is_in_its_usual_place:
            raise
    result = await attempt([replace(upload, frame=None) for upload in uploads])
    warn(request, "The frame was ignored, since the file has only one.")
    return result


def last_given(fields: Iterable[tuple[str, object]]) -> Fields:
    """Of the values for one name, the last counts. A blank one is absent, so it overrides nothing."""
    latest: dict[str, object] = {}
    for name, value in fields:
        if name not in latest or not _is_blank(value):
            latest[name] = value
    return latest


def _given(request: Request, fields: Fields, known: Collection[str]) -> Fields:
    """Null and blank are absent: a form has no other way to leave a field out."""
    warn_of_unknown(request, fields, known)
    return {name: fields[name] for name in known if not _is_blank(fields.get(name))}


def _is_blank(value: object) -> bool:
    return value is None or value == "" or (isinstance(value, str) and value.isspace())


def _usable(request: Request, in_body: Fields) -> Fields:
    """A body may use an option's name for something of its own, so a wrong value only earns a warning.

    Not so an id. Without its source the image may get a guarantee that is withdrawn, and without its case it
    could never be erased.
    """
    usable = dict(in_body)
    for name in in_body.keys() - IDS:
        try:
            Options.model_validate({name: in_body[name]})
        except ValidationError:
            warn(request, f"The body's {name} was ignored, since its value is not valid.")
            del usable[name]
    return usable


def _merged(request: Request, first: Fields, second: Fields, *, ignored: str) -> Options:
    for name in first.keys() & second.keys():
        if _number_as_text(first[name]) != _number_as_text(second[name]):
            warn(request, f"The query and the body differ on {name}, so the {ignored}'s was ignored.")
    try:
        options = Options.model_validate({**second, **first})
    except ValidationError as error:
        raise RefusedError(f"{explain(error)}.") from None
    if "\N{REPLACEMENT CHARACTER}" in f"{options.source}{options.case}":
        warn(request, "Part of the source or case was ignored, since it is not UTF-8. Two ids may thus become one.")
    return options


def _warn_of_repeats(request: Request, names: Collection[str]) -> None:
    for name in names:
        values = {value for value in request.query_params.getlist(name) if not _is_blank(value)}
        if len(values) > 1:
            warn(request, f"The query gives {name} more than once, so all but the last was ignored.")


def warn_of_unknown(request: Request, fields: Fields, known: Collection[str]) -> None:
    """A misspelt `source` would otherwise go unnoticed, and its images be watched as another device's."""
    for name, value in fields.items():
        if len(request.state.warnings) >= MAX_WARNINGS:
            return
        if name not in known and value is not None:
            shown = quote(name[:MAX_NAME_SHOWN], safe="", errors="replace")
            alike = get_close_matches(shown.lower(), known, n=1, cutoff=0.8)
            hint = f" Did you mean '{alike[0]}'?" if alike else ""
            warn(request, f"'{shown}' was ignored, since this route has no such field or parameter.{hint}")


def warn(request: Request, warning: str) -> None:
    """It goes out in a Warning header, so it must be ASCII with no double quotes."""
    warnings: list[str] = request.state.warnings
    if warning not in warnings and len(warnings) < MAX_WARNINGS:
        warnings.append(warning)
        _tell_the_operator_once(request.scope["route"].path)


@cache
def _tell_the_operator_once(route: str) -> None:
    """Without the field's name, which is the client's text and may be a patient's."""
    log.info("A request to %s held something that was ignored. The Warning header of its reply says what.", route)
