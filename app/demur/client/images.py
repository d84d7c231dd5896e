"""Turn a path, bytes or a PIL image into the bytes to send."""

from io import BytesIO
from os import PathLike
from pathlib import Path

from PIL import Image

from demur.client.errors import ImageRejectedError
from demur.wording import counted

ImageInput = str | PathLike[str] | bytes | Image.Image


def at_frame(image: Image.Image, frame: int | None) -> Image.Image:
    frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if (frame is None and frames > 1 and not image.tell()) or not 0 <= (frame or 0) < frames:
        raise ImageRejectedError(f"The image holds {counted(frames, 'frame')}. Pick one with frame=, counted from 0.")
    if frame is not None:
        image.seek(frame)
    return image


def encode(image: ImageInput) -> bytes:
    if isinstance(image, bytes):
        return image
    try:
        if not isinstance(image, Image.Image):
            return Path(image).read_bytes()
        # Losslessly, with the orientation and colour profile that the server would apply to the file.
        file, exif = BytesIO(), Image.Exif()
        image.load()
        exif[0x0112] = image.getexif().get(0x0112, 1)
        kind = "PNG" if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else "TIFF"
        image.copy().save(file, kind, exif=exif, icc_profile=image.info.get("icc_profile"))
        return file.getvalue()
    except OSError as error:
        raise ImageRejectedError(f"Cannot read the image: {error.strerror or error}.") from error
