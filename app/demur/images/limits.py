"""What is checked from a file's header, before its pixels take any memory."""

from demur.errors import ImageError, ImageTooLargeError, SeveralFramesError, SingleFrameError

DEFAULT_MAX_PIXELS = 100_000_000
MAX_SIDE = 65_535  # resizing takes memory for each row and column too
EXPANDS = "The file expands to more than the pixel limit allows. Scale it down, or raise DEMUR_MAX_PIXELS."


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels or max(width, height) > MAX_SIDE:
        raise ImageTooLargeError(
            f"The image is {width} x {height} pixels. The limit is {max_pixels:,} pixels, "
            f"and {MAX_SIDE:,} on a side. Scale it down, or raise DEMUR_MAX_PIXELS."
        )


def choose_frame(frames: int, wanted: int | None) -> int:
    if wanted is None and frames > 1:
        raise SeveralFramesError(
            f"The file holds {frames} frames. Pick one, from 0 to {frames - 1}, with ?frame=N or --frame N."
        )
    if not 0 <= (wanted or 0) < frames:
        kind = SingleFrameError if frames == 1 else ImageError
        raise kind(f"There is no frame {wanted}: the file holds {frames}, counted from 0.")
    return wanted or 0
