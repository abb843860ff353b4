import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from clsgeo.data import _images, corrupt
from clsgeo.data._images import UnreadableImage, decode

from .conftest import picture


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def pixels(content, *limits):
    return np.asarray(decode(content, *limits)).astype(int)


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGB", "WEBP"), ("CMYK", "JPEG"), ("P", "GIF"), ("RGBA", "PNG"), ("RGB", "BMP")]
)
def test_colour_modes(mode, kind):
    content = saved(Image.new("RGB", (8, 8), (204, 51, 102)).convert(mode), kind)
    assert pixels(content)[4, 4] == pytest.approx([204, 51, 102], abs=4)


def test_transparency_is_laid_over_white():
    assert pixels(saved(Image.new("RGBA", (2, 2), (0, 0, 0, 0))))[0, 0].tolist() == [255] * 3
    assert pixels(saved(Image.new("P", (2, 2), 0), transparency=0))[0, 0].tolist() == [255] * 3
    assert pixels(saved(Image.new("LA", (2, 2), (70, 255))))[0, 0].tolist() == [70] * 3


def test_exif_rotation_and_corrupt_exif():
    exif, upright = Image.Exif(), picture(0)
    exif[274] = 6
    np.testing.assert_array_equal(pixels(saved(upright.rotate(90, expand=True), exif=exif)), upright)
    assert decode(saved(upright, "JPEG", exif=b"Exif\0\0nonsense")).size == upright.size


@pytest.mark.parametrize(
    ("dtype", "white", "kind"),
    [
        ("u2", 65535, "PNG"),
        ("u2", 4095, "PNG"),
        (">u2", 4095, "TIFF"),
        ("i4", 65535, "TIFF"),
        ("f4", 1, "TIFF"),
        ("f4", 255, "TIFF"),
    ],
)
def test_deep_grey(dtype, white, kind):
    content = saved(Image.fromarray((np.array([[0, 0.2, 0.8]]) * white).astype(dtype)), kind)
    assert pixels(content)[0, :, 0].tolist() == [0, 51, 204]
    assert pixels(content, (0, 0.4 * white))[0, :, 0] == pytest.approx([0, 128, 255], abs=1)


@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_colour(white):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    row = b"\0" + (np.array([0, 0.2, 0.8]) * white).astype(">u2").tobytes()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(row)) + chunk(b"IEND", b"")
    assert pixels(png)[0, 0].tolist() == [0, 51, 204], "Pillow's tiles have changed: see _deep_colour"


def test_unreadable_images_say_why(monkeypatch):
    for content, reason in [
        (saved(picture(0), "JPEG")[:700], "damaged"),
        (b"", "not an image"),
        (b"\0\0\0\x18ftypheic", "HEIC"),
    ]:
        with pytest.raises(UnreadableImage, match=reason):
            decode(content)
    monkeypatch.setattr(_images, "MAX_PIXELS", 100)
    with pytest.raises(UnreadableImage, match="over 100 pixels"):
        decode(saved(picture(0)))


def test_corruption_is_repeatable():
    grey = Image.new("RGB", (64, 64), (128, 128, 128))
    assert corrupt(grey) == corrupt(grey) and np.asarray(corrupt(grey)).std() == pytest.approx(20, rel=0.05)
