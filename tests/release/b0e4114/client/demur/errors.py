"""Failures that a user can act on. Each message names the cause, and none quotes an image's bytes."""


class DemurError(Exception):
    """The base of every error that Demur raises on purpose."""


class ImageError(DemurError):
    """An image that cannot be read faithfully."""


class UnknownFormatError(ImageError):
    """Bytes in no image format that Demur reads."""


class ImageTooLargeError(ImageError):
    """An image with more pixels than allowed."""


class ModelError(DemurError):
    """A network, checkpoint or model folder that cannot be used."""


class DataError(DemurError):
    """A set of images or labels that cannot be used."""


class CertificationError(DemurError):
    """The cases at hand do not support the guarantee that was asked for."""


class InferenceError(DemurError):
    """The network failed on an image, so there is no answer."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
