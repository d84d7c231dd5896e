"""Small files that ask for much time or memory."""

import struct
import zlib


def gif_of_many_frames(frames=5000):
    """Each frame is one pixel, but reaching the last redraws 16 million for each."""
    frame = struct.pack("<8sc4HB5s", b"!\xf9\x04\x04", b",", 0, 0, 1, 1, 0, b"\x02\x02\x44\x01")
    return struct.pack("<6s2H3B6s", b"GIF89a", 4000, 4000, 0x80, 0, 0, b"\0\0\0\xff\xff\xff") + frames * frame + b";"


def png_that_repeats(kind, times=100):
    packed = b"\0\0" + zlib.compress(bytes(15 * 2**20))
    header, pixels = struct.pack(">2I5B", 8, 8, 8, 0, 0, 0, 0), zlib.compress(bytes(72))
    chunks = [b"IHDR" + header, *[kind + packed] * times, b"IDAT" + pixels, b"IEND"]
    framed = (struct.pack(f">I{len(chunk)}sI", len(chunk) - 4, chunk, zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def deflated_dicom(mebibytes=3000):
    syntax = b"1.2.840.10008.1.2.1.99"
    meta = struct.pack("<2H2sH", 2, 0x10, b"UI", len(syntax)) + syntax
    packer = zlib.compressobj(wbits=-15)
    zeros = packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)
    return bytes(128) + b"DICM" + meta + zeros * mebibytes + packer.flush()
