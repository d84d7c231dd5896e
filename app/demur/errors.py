"""Failures that a user can act on. Each message names the cause, and none quotes an image's bytes."""

import re


class DemurError(Exception):
    """The base of every error that Demur raises on purpose."""


class ImageError(DemurError):
    """An image that cannot be read faithfully."""


class UnknownFormatError(ImageError):
    """Bytes in no image format that Demur reads."""


class ImageTooLargeError(ImageError):
    """An image with more pixels than allowed."""


class SingleFrameError(ImageError):
    """A later frame was asked of a file that holds only one."""


class SeveralFramesError(ImageError):
    """No frame was picked of a file that holds several."""


class ModelError(DemurError):
    """A network, checkpoint or model folder that cannot be used."""


class GraphError(ModelError):
    """A compiled graph that ONNX Runtime cannot load."""


class DataError(DemurError):
    """A set of images or labels that cannot be used."""


class CertificationError(DemurError):
    """The images at hand do not support the guarantee that was asked for."""


class InferenceError(DemurError):
    """The network failed on an image, so there is no answer."""


class NotFoundError(DemurError):
    """A model, decision, image or case that the service does not have."""


class RefusedError(DemurError):
    """A request that names something impossible, such as a label that the model lacks."""


class ConflictError(DemurError):
    """A request that does not fit the present state of things."""


class AlreadyDecidedError(ConflictError):
    """A file that has arrived before, and has its decision."""


class OverloadError(DemurError):
    """The server has no room for more work just now."""


class DeadlineError(DemurError):
    """No answer came in the time allowed."""


class RecordError(DemurError):
    """A decision cannot be recorded, so it must not be sent."""


class DatabaseError(RecordError):
    """The review database is down, full, or not one that this release can use."""


class DatabaseFullError(DatabaseError):
    """The images that wait for a person leave no room for another."""


class MissingExtraError(DemurError, ModuleNotFoundError):
    """An optional part of Demur that is not installed."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    without_colours = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    return without_colours.strip().partition("\n")[0] or type(error).__name__
