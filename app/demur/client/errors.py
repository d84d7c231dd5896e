"""What a request can end in. After any of these there is no answer: treat that image as one for a person."""

from demur.errors import DemurError
from demur.schema import Problem


class ClientError(DemurError):
    """`problem` is what the server said, if it said anything."""

    def __init__(self, message: str, problem: Problem | None = None) -> None:
        super().__init__(message)
        self.problem = problem


class ImageRejectedError(ClientError):
    """The file is missing, no image, damaged or too large. Sending it again will not help."""


class AuthenticationError(ClientError):
    """The API key is missing or wrong, or does not allow this."""


class UnknownModelError(ClientError):
    """The server has no model of that name."""


class BusyError(ClientError):
    """The queue was still full, or the review database down, after every retry."""


class ServerError(ClientError):
    """The server failed, ran out of time, or is not Demur."""


class ConnectionFailedError(ClientError):
    """No response came."""


class NotFoundError(ClientError):
    """The server has no such decision, image or case, or keeps none."""


class RequestRefusedError(ClientError):
    """The request names an unknown label, say, or does not fit the model's present state."""


OF_ANY_REQUEST: dict[int, type[ClientError]] = {
    **dict.fromkeys((400, 409, 413, 422), RequestRefusedError),
    **dict.fromkeys((401, 403), AuthenticationError),
    404: NotFoundError,
    503: BusyError,
}
OF_A_MODEL = OF_ANY_REQUEST | {404: UnknownModelError}
OF_A_PREDICTION = OF_A_MODEL | dict.fromkeys((400, 413, 415, 422), ImageRejectedError)
