"""Decoding an image, by its content, to 8-bit RGB."""

import contextlib
import io
from pathlib import PurePosixPath

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 150_000_000
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF"]
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".jp2"}
SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm"}
_ADVICE = {
    (".dcm", ".dicom"): "DICOM is not read; export to PNG, for example with pydicom",
    (".heic", ".heif"): "HEIC is not read; export to JPEG, for example with pillow-heif",
    (".nii", ".nii.gz", ".svs", ".ndpi", ".czi"): "volumes and slides are not read; export slices or tiles to PNG",
    (".cr2", ".cr3", ".nef", ".arw", ".dng"): "camera raw files are not read; export to JPEG",
}
Range = tuple[float, float]


class UnreadableImage(OSError):
    """One image cannot be used. It is skipped and recorded."""


def _open(content: bytes) -> Image.Image:
    Image.init()
    return Image.open(io.BytesIO(content), formats=[name for name in FORMATS if name in Image.OPEN])


def why_not_an_image(name: str, head: bytes) -> str | None:
    """None for a file worth decoding. `head` is its first bytes, which decide when the suffix does not."""
    if PurePosixPath(name).suffix.lower() in SUFFIXES:
        return None
    advice = next((text for suffixes, text in _ADVICE.items() if name.lower().endswith(suffixes)), None)
    if advice or head[128:132] == b"DICM":
        return advice or _ADVICE[".dcm", ".dicom"]
    signatures = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")
    return None if head.startswith(signatures) or head[8:12] == b"WEBP" else "not an image"


def _to_8_bit(values: np.ndarray, intensity_range: Range | None) -> Image.Image:
    """Scale deep pixels. Without a range, use the narrowest usual one that holds the image."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    tops = ([1] if values.dtype.kind == "f" else []) + [255, 4095, 65535]
    usual = next(((0, top) for top in tops if low >= -0.05 * top and high <= top * (1.05 if top == 1 else 1)), None)
    black, white = intensity_range or usual or (low, max(high, low + 1))
    scaled = (np.nan_to_num(values.astype(np.float64), nan=black) - black) / (white - black)
    return Image.fromarray(np.rint(255 * scaled.clip(0, 1)).astype(np.uint8))


def _deep_colour(content: bytes) -> np.ndarray:
    """A 16-bit colour PNG or TIFF. Pillow keeps each value's high byte; told the other byte order, it keeps the low."""
    high, low = _open(content), _open(content)
    native = "L" if np.little_endian else "B"

    def swapped(mode: str) -> str:
        return mode[:-1] + ("L" if mode[-1].replace("N", native) == "B" else "B")

    low.tile = [  # type: ignore[attr-defined]
        t._replace(args=swapped(t.args) if isinstance(t.args, str) else (swapped(t.args[0]), *t.args[1:]))
        for t in low.tile  # type: ignore[attr-defined]
    ]
    return (256 * np.asarray(_upright(high), dtype=np.uint16) + np.asarray(_upright(low)))[..., :3]


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    with contextlib.suppress(Exception):  # corrupt EXIF fails in many ways, and the pixels are still good
        return ImageOps.exif_transpose(image)
    return image


def decode(content: bytes, intensity_range: Range | None = None) -> Image.Image:
    """Upright 8-bit RGB, with transparency laid over white."""
    try:
        image = _open(content)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if any("RGB;16" in str(tile.args) for tile in getattr(image, "tile", [])):
            return _to_8_bit(_deep_colour(content), intensity_range)
        image = _upright(image)
        if image.mode.startswith(("I", "F")):
            image = _to_8_bit(np.asarray(image), intensity_range)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"over {MAX_PIXELS:,} pixels; shrink it or cut it into tiles") from error
    except Image.UnidentifiedImageError as error:
        heic = content[4:10] == b"ftyphe"
        raise UnreadableImage(_ADVICE[".heic", ".heif"] if heic else "not an image in a known format") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableImage(f"damaged ({error})") from error


def encode(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "TIFF" if image.mode in ("CMYK", "F", "I") else "PNG", exif=image.getexif())
    return buffer.getvalue()
