import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from clsgeo import DataWarning, extract
from clsgeo.data import _images, corrupt, open_dataset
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


def png_16(values):
    """One row of 16-bit pixels, which Pillow cannot write."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    values = np.array(values, ">u2")
    header = struct.pack(">IIBBBBB", len(values), 1, 16, {2: 4, 3: 2, 4: 6}[values.shape[1]], 0, 0, 0)
    body = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(b"\0" + values.tobytes())) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + body


@pytest.mark.parametrize("white", [4095, 65535])
@pytest.mark.parametrize(("colour", "alpha"), [([0, 0.2, 0.8], False), ([0, 0.2, 0.8], True), ([0.2], True)])
def test_deep_colour(white, colour, alpha):
    content = png_16([[*(white * np.array(colour)), *[opacity] * alpha] for opacity in (65535, 0)])
    expected = np.broadcast_to(255 * np.array(colour), 3)
    assert pixels(content)[0, 0] == pytest.approx(expected), "have Pillow's tiles changed? See data/_deep.py"
    assert pixels(content)[0, 1] == pytest.approx([255] * 3 if alpha else expected)
    assert pixels(content, (0, 3 * white))[0, 0] == pytest.approx(expected / 3)


def test_states_cached_from_the_high_bytes_are_not_used(tmp_path, tiny, monkeypatch):
    (tmp_path / "deep.png").write_bytes(png_16([[0, 819, 3276, 65535]]))
    with monkeypatch.context() as patch:
        patch.setattr(_images, "deep_layout", lambda image: None)
        dark = extract([tmp_path / "deep.png"], tiny)["unlabelled"]
    right = extract([Image.new("RGB", (1, 1), (0, 51, 204))], tiny)["unlabelled"]
    assert not np.allclose(dark, right, atol=1e-3)
    np.testing.assert_allclose(extract([tmp_path / "deep.png"], tiny)["unlabelled"], right, atol=1e-5)


def test_scales_that_differ_are_named(tmp_path, tiny, recwarn):
    for value in (4000, 4200):
        Image.fromarray(np.full((4, 4), value, "u2")).save(tmp_path / f"{value}.png")
    for work in (extract, extract, lambda data, _: open_dataset(data).audit()):  # the second is from the cache
        with pytest.warns(DataWarning, match=r"'4000.png' from 0 to 4095, but '4200.png' from 0 to 65535"):
            work(tmp_path, tiny)
    extract({"source": str(tmp_path), "intensity_range": [0, 5000]}, tiny)
    assert DataWarning not in [warning.category for warning in recwarn]


def test_a_large_colour_profile(monkeypatch):
    content = saved(picture(0), icc_profile=bytes(2_000_000))
    np.testing.assert_array_equal(pixels(content), picture(0))
    monkeypatch.setattr("PIL.PngImagePlugin.MAX_TEXT_CHUNK", 1000)
    with pytest.raises(UnreadableImage, match="colour profile"):
        decode(content)


def test_unreadable_images_say_why(monkeypatch):
    for content, reason in [
        (saved(picture(0), "JPEG")[:700], "damaged"),
        (b"", "not an image"),
        (saved(Image.new("L", (1, 60_000))), "^over 500 times as long"),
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
