import contextlib
import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image, ImageCms, ImageOps
from torchvision import transforms

from demur.errors import ImageError, ImageTooLargeError, UnknownFormatError
from demur.images import Preprocessing, containers, read_image
from support import encode, noise

SIDE = 24
ROUNDING = 1.01 / 255
GREY, COLOUR = noise(SIDE, SIDE), noise(SIDE, SIDE, 3)
GREY[0, :2] = 0, 255
DEEP = GREY.astype(np.uint16) * 257
TWELVE_BIT = np.rint(GREY / 255 * 4095).astype(np.uint16)
SMOOTH = Image.fromarray(noise(3, 3, 3)).resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def read(data, frame=None, **fields):
    """[H, W, C], unresized by default."""
    return read_image(data, Preprocessing(**{"size": SIDE} | fields), frame=frame).transpose(1, 2, 0)


def tiff(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def palette(array):
    picture = Image.fromarray(255 - array).convert("P")
    picture.putpalette([255 - value for value in range(256) for _ in range(3)])
    return picture


GREY_FILES = {
    **{kind: encode(GREY, kind) for kind in ("PNG", "BMP", "GIF", "TIFF")},
    "webp": encode(GREY, "WEBP", lossless=True),
    "palette": encode(palette(GREY)),
    "as rgb": encode(Image.fromarray(GREY).convert("RGB")),
    "opaque alpha": encode(Image.fromarray(GREY).convert("LA")),
    "16-bit png": encode(DEEP),
    "16-bit tiff": tiff(DEEP),
    "16-bit big-endian": tiff(DEEP, byteorder=">"),
    "16-bit deflated": tiff(DEEP, compression="zlib"),
    "16-bit big-endian deflated": tiff(DEEP, byteorder=">", compression="zlib"),
    "16-bit rgb": tiff(np.dstack([DEEP] * 3), photometric="rgb"),
    "declared 12-bit": tiff(TWELVE_BIT, extratags=[(281, "H", 1, 4095)]),
    "float": tiff((GREY / 255).astype(np.float32)),
    "float big-endian": tiff((GREY / 255).astype(np.float32), byteorder=">"),
    "float big-endian deflated": tiff((GREY / 255).astype(np.float32), byteorder=">", compression="zlib"),
    "float64": tiff(GREY / 255),
    "white is zero": tiff(255 - GREY, photometric="miniswhite"),
    "16-bit white is zero": tiff(65535 - DEEP, photometric="miniswhite"),
    "16-bit big-endian white is zero": tiff(65535 - DEEP, photometric="miniswhite", byteorder=">"),
    "float white is zero": tiff((1 - GREY / 255).astype(np.float32), photometric="miniswhite"),
    "16-bit lzw": tiff(DEEP, compression="lzw", predictor=True),
    "tiled": tiff(DEEP, tile=(16, 16)),
    "planar with alpha": tiff(
        np.stack([GREY, GREY * 0 + 255]), planarconfig="separate", extrasamples=["unassalpha"], compression="zlib"
    ),
    "premultiplied": tiff(np.dstack([GREY, GREY * 0 + 255]), extrasamples=["assocalpha"]),
    "jpeg 2000 in tiff": tiff(GREY, compression="jpeg2000"),
    "broken exif": encode(GREY, exif=b"Exif\0\0nonsense"),
    "bigtiff": tiff(GREY, bigtiff=True),
}
COLOUR_FILES = {
    **{kind: encode(COLOUR, kind) for kind in ("PNG", "BMP", "TIFF")},
    "webp": encode(COLOUR, "WEBP", lossless=True),
    "lzw": encode(COLOUR, "TIFF", compression="tiff_lzw"),
    "planar": tiff(COLOUR.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
    "16-bit planar": tiff(COLOUR.transpose(2, 0, 1) * np.uint16(257), photometric="rgb", planarconfig="separate"),
    "float": tiff((COLOUR / 255).astype(np.float32), photometric="rgb"),
    "cmyk": encode(Image.fromarray(COLOUR).convert("CMYK"), "TIFF"),
    "srgb profile": encode(COLOUR, icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", GREY_FILES)
def test_one_grey_picture_saved_many_ways(name, channels):
    assert_allclose(read(GREY_FILES[name], channels=channels), np.dstack([GREY / 255] * channels), atol=ROUNDING / 2)
    for fields in ({"size": 10}, {"size": 10, "antialias": False}, {"intensity": "minmax"}):
        assert_allclose(read(GREY_FILES[name], **fields), read(GREY_FILES["PNG"], **fields), atol=ROUNDING)


@pytest.mark.parametrize("name", COLOUR_FILES)
def test_one_colour_picture_saved_many_ways(name):
    assert_allclose(read(COLOUR_FILES[name]), COLOUR / 255, atol=1e-6)
    assert_allclose(read(COLOUR_FILES[name], channels=1)[..., 0], COLOUR @ [0.299, 0.587, 0.114] / 255, atol=ROUNDING)


LOSSY_FILES = {
    "progressive": encode(SMOOTH, "JPEG", progressive=True, quality=95, subsampling=0),
    "cmyk": encode(SMOOTH.convert("CMYK"), "JPEG", quality=95),
    "mpo": encode(SMOOTH, "MPO", save_all=True, append_images=[ImageOps.invert(SMOOTH)], quality=95, subsampling=0),
    "avif": encode(SMOOTH, "AVIF", quality=95, subsampling="4:4:4"),
    "heic": encode(SMOOTH, "HEIF", quality=95, chroma=444),
}


@pytest.mark.parametrize("name", LOSSY_FILES)
def test_lossy_formats(name):
    assert np.abs(read(LOSSY_FILES[name]) - np.asarray(SMOOTH) / 255).mean() < 0.02


def test_heic_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setattr(containers, "FORMATS", [name for name in containers.FORMATS if name != "HEIF"])
    with pytest.raises(UnknownFormatError, match="pip install pillow-heif"):
        containers.format_of(LOSSY_FILES["heic"])


# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "float TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation(orientation, kind):
    upright, exif = COLOUR[:16], Image.Exif()
    exif[0x0112] = orientation
    stored = np.ascontiguousarray(STORED[orientation](upright))
    if kind == "float TIFF":
        data = tiff(stored / 255, photometric="rgb", extratags=[(274, "H", 1, orientation)])
    else:
        data = encode(stored, kind, exif=exif, lossless=True)
    assert_allclose(read(data), read(encode(upright)), atol=1e-6)


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_and_blue_swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    assert_allclose(read(encode(COLOUR[..., ::-1].copy(), icc_profile=red_and_blue_swapped)), COLOUR / 255, atol=0.01)
    assert_allclose(read(encode(GREY, icc_profile=red_and_blue_swapped), channels=1)[..., 0], GREY / 255, atol=1e-6)
    with pytest.raises(ImageError, match="colour profile"):
        read(encode(COLOUR, icc_profile=srgb[:100]))


@pytest.mark.parametrize("background", [(255, 255, 255), (0, 0, 0), (10, 200, 90)])
def test_transparency_shows_the_background(background):
    def over(colours, alpha):
        return (np.atleast_3d(colours) * alpha[..., None] + np.array(background) * (1 - alpha[..., None])) / 255

    alpha, key = noise(SIDE, SIDE, seed=1), int(GREY[5, 5])
    for data, expected in [
        (encode(np.dstack([COLOUR, alpha])), over(COLOUR, alpha / 255)),
        (encode(np.dstack([GREY, alpha])), over(GREY, alpha / 255)),
        (imagecodecs.png_encode(np.dstack([COLOUR, alpha]) * np.uint16(257)), over(COLOUR, alpha / 255)),
        (imagecodecs.png_encode(np.dstack([GREY, alpha]) * np.uint16(257)), over(GREY, alpha / 255)),
        (encode(GREY, transparency=key), over(GREY, (key != GREY) * 1.0)),
        (encode(DEEP, transparency=key * 257), over(GREY, (key != GREY) * 1.0)),
        (encode(palette(GREY), transparency=255 - key), over(GREY, (key != GREY) * 1.0)),
    ]:
        assert_allclose(read(data, background=background), expected, atol=ROUNDING)


@pytest.mark.parametrize(
    ("data", "window", "cause"),
    [
        (encode(TWELVE_BIT), (0, 4095), "12-bit"),
        (tiff(np.dstack([TWELVE_BIT] * 3), photometric="rgb"), (0, 4095), "12-bit"),
        (imagecodecs.png_encode(np.dstack([TWELVE_BIT] * 3)), (0, 4095), "12-bit"),
        (tiff(GREY.astype(np.float32)), (0, 255), "outside 0 to 1"),
        (tiff(GREY.astype(np.int16) * 4 - 500), (-500, 520), "signed"),
        (tiff((GREY.astype(np.int16) - 128).astype(np.int8)), (-128, 127), "signed"),
        (tiff(GREY.astype(np.uint32) << 24), (0, 255 << 24), "32-bit"),
    ],
    ids=["12-bit", "12-bit colour", "12-bit colour png", "float", "int16", "int8", "uint32"],
)
def test_ambiguous_ranges_need_a_rule(data, window, cause):
    with pytest.raises(ImageError, match=f"{cause}.*--intensity"):
        read(data)
    for rule in (window, "minmax"):
        assert_allclose(read(data, intensity=rule)[..., 0], GREY / 255, atol=1e-3)


def test_nan_is_refused():
    with pytest.raises(ImageError, match="NaN"):
        read(tiff(np.where(GREY > 9, 0.5, np.nan).astype(np.float32)), intensity="minmax")


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_several_frames_need_a_choice(kind):
    frames = [Image.fromarray(noise(SIDE, SIDE, seed=seed)) for seed in range(3)]
    data = encode(frames[0], kind, save_all=True, append_images=frames[1:], lossless=True)
    for source in (data, Image.open(io.BytesIO(data))):
        with pytest.raises(ImageError, match="3 frames"):
            read(source)
    with pytest.raises(ImageError, match="no frame 3"):
        read(data, frame=3)
    assert_allclose(read(data, frame=2)[..., 0], np.asarray(frames[2]) / 255, atol=1e-6)


def test_a_tiffs_thumbnail_is_no_frame():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(GREY[::4, ::4], subfiletype=1)
        writer.write(GREY)
    assert_allclose(read(file.getvalue())[..., 0], GREY / 255, atol=1e-6)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF"])
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.9])
def test_truncated_files_are_refused(kind, kept):
    data = encode(noise(96, 96, 3), kind)
    with pytest.raises(ImageError, match="truncated"):
        read(data[: int(len(data) * kept)])


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("tail", [b"\xff\xd9", b"\xff\xd9\0", bytes(50_000)], ids=["marker", "padded marker", "zeros"])
def test_a_cut_jpeg_is_refused_whatever_follows(mode, tail):
    data = encode(Image.fromarray(noise(96, 96, 3)).convert(mode), "JPEG")
    assert np.array_equal(read(data + tail), read(data))
    with pytest.raises(ImageError, match="truncated"):
        read(data[: len(data) // 2] + tail)


def test_tiffs_that_hide_channels_or_frames_are_refused():
    with pytest.raises(ImageError, match="neither plain grey nor RGB"):
        read(tiff(noise(3, SIDE, SIDE), photometric="minisblack", planarconfig="separate"))
    with pytest.raises(ImageError, match="5 frames"):
        read(tiff(noise(5, SIDE, SIDE), imagej=True, truncate=True))


def test_real_grey_in_a_jpeg_is_no_truncation():
    picture = noise(96, 96, 3)
    picture[48:] = 128
    assert_allclose(read(encode(picture, "JPEG"))[-1], 128 / 255, atol=1e-6)


@pytest.mark.parametrize("data", [b"", b"hello", b"%!PS-Adobe-3.0 EPSF-3.0\n", b"<svg/>"])
def test_other_files_are_no_image(data):
    with pytest.raises(UnknownFormatError, match="not an image"):
        read(data)


@pytest.mark.parametrize("size", [(10_001, 10_000), (60_000, 60_000), (1, 70_000)])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_the_pixel_limit_is_read_from_the_header(size):
    data = encode(GREY)
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    with pytest.raises(ImageTooLargeError):
        read(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_a_large_jpeg_is_drafted_only_when_antialiased():
    picture = Image.fromarray(noise(60, 80, 3)).resize((2000, 1500), Image.Resampling.BICUBIC)
    data = encode(picture, "JPEG")
    whole = Image.open(io.BytesIO(data))
    assert 0 < np.abs(read(data, size=64) - read(whole, size=64)).mean() < 0.005
    assert np.array_equal(read(data, size=64, antialias=False), read(whole, size=64, antialias=False))


@pytest.mark.parametrize("shape", [(37, 91), (300, 200), (5, 5), (1, 1)])
def test_resizing_matches_torch(shape):
    picture = Image.fromarray(noise(*shape, 3))
    plain = torch.nn.functional.interpolate(transforms.ToTensor()(picture)[None], 32, mode="bilinear")[0]
    assert_allclose(read_image(picture, Preprocessing(size=32, antialias=False)), plain, atol=1e-4)

    mean, std = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)
    steps = [transforms.Resize(32), transforms.CenterCrop(28), transforms.ToTensor(), transforms.Normalize(mean, std)]
    ours = Preprocessing(size=28, crop=0.875, mean=mean, std=std)
    assert_allclose(ours.normalise(read_image(picture, ours)), transforms.Compose(steps)(picture), atol=ROUNDING / 0.2)


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([*GREY_FILES.values(), *COLOUR_FILES.values(), *LOSSY_FILES.values()]),
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=5),
    st.none() | st.integers(0, 900),
)
@pytest.mark.filterwarnings("ignore")
def test_damage_gives_an_image_error_or_sound_pixels(data, changes, length):
    damaged = bytearray(data)
    for position, value in changes:
        damaged[position % len(damaged)] = value
    with contextlib.suppress(ImageError):
        pixels = read_image(bytes(damaged[:length]), Preprocessing(size=8), max_pixels=10**6)
        assert pixels.shape == (3, 8, 8)
        assert 0 <= pixels.min() <= pixels.max() <= 1


def test_published_exif_samples(shared):
    first, *others = (read(path, size=64) for path in sorted((shared / "images/exif").glob("*.jpg")))
    assert len(others) == 7
    assert all(np.abs(other - first).mean() < 0.01 for other in others)


def test_pngsuite(shared):
    folder = shared / "images/png"
    for interlaced in folder.glob("basi*.png"):
        assert np.array_equal(read(interlaced), read(folder / interlaced.name.replace("basi", "basn")))
    for transparent in [*folder.glob("tb*.png"), folder / "tp1n3p08.png"]:
        assert read(transparent, size=32, background=(255, 0, 0))[0, 0].tolist() == [1, 0, 0], transparent.name
