"""What a key may do on this server."""

from demur.schema import Message


class Access(Message):
    name: str | None
    """Of the key that was sent. Null if none was, or it is wrong, or the server has no keys."""
    role: str | None
    """`client`, `reviewer` or `operator`."""
    has_keys: bool
    has_database: bool
    may: list[str]
    """Any of `predict`, `read_status`, `read_cases`, `review` and `operate`."""
