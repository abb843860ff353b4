"""Decoding an image, by its content, to 8-bit RGB."""

import contextlib
import io

import numpy as np
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

from .._base import digest
from ._deep import Range, deep_channels, deep_layout, to_8_bit, usual_scale

MAX_PIXELS = 150_000_000
MAX_ASPECT = 500  # models scale the shorter side up, and a thin strip would fill the memory
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF"]
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".jp2"}
SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm"}
_FAULTS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
_ADVICE = {
    (".dcm", ".dicom"): "DICOM is not read; export to PNG, for example with pydicom",
    (".heic", ".heif"): "HEIC is not read; export to JPEG, for example with pillow-heif",
    (".nii", ".nii.gz", ".svs", ".ndpi", ".czi"): "volumes and slides are not read; export slices or tiles to PNG",
    (".cr2", ".cr3", ".nef", ".arw", ".dng"): "camera raw files are not read; export to JPEG",
}
# Pillow's setting for a PNG's colour profile or text, whose default of 1 MB is less than a printer's profile.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 * 2**20)


class UnreadableImage(OSError):
    """One image cannot be used. It is skipped and recorded."""


def _open(content: bytes) -> ImageFile.ImageFile:
    Image.init()
    return Image.open(io.BytesIO(content), formats=[name for name in FORMATS if name in Image.OPEN])


def why_not_an_image(name: str, head: bytes) -> str | None:
    """For a file without an image's suffix: None if its first bytes, `head`, show that it is worth decoding."""
    advice = next((text for suffixes, text in _ADVICE.items() if name.lower().endswith(suffixes)), None)
    if advice or head[128:132] == b"DICM":
        return advice or _ADVICE[".dcm", ".dicom"]
    signatures = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")
    return None if head.startswith(signatures) or head[8:12] == b"WEBP" else "not an image"


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    with contextlib.suppress(Exception):  # corrupt EXIF fails in many ways, and the pixels are still good
        return ImageOps.exif_transpose(image)
    return image


def _deep_values(content: bytes, image: ImageFile.ImageFile) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The colours and the alpha of an image of more than 8 bits. Each is None if there is none."""
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if layout := deep_layout(image):
        values = deep_channels(layout, lambda: _open(content), _upright)
        return values[..., :3], values[..., 3] if image.mode == "RGBA" else None
    return np.asarray(_upright(image)) if image.mode.startswith(("I", "F")) else None, None


def _may_be_deep(content: bytes) -> bool:
    return not content.startswith((b"\xff\xd8", b"RIFF"))  # JPEG and WebP


def scale_of(content: bytes) -> Range | None:
    """The scale that `decode` chooses for an image of more than 8 bits; None for any other."""
    with contextlib.suppress(*_FAULTS):
        if _may_be_deep(content) and (colours := _deep_values(content, _open(content))[0]) is not None:
            return usual_scale(colours)
    return None


def pixels_key(content: bytes, content_digest: str, intensity_range: Range | None) -> str:
    """A cache key for what `decode` gives. Entries under the plain key took the high bytes of 16-bit RGBA."""
    with contextlib.suppress(*_FAULTS):
        if _may_be_deep(content) and not (deep_layout(_open(content)) or "RGB;").startswith("RGB;"):
            return digest(content_digest, intensity_range, "16 bits")
    return digest(content_digest, intensity_range) if intensity_range else content_digest


def decode(content: bytes, intensity_range: Range | None = None) -> Image.Image:
    """Upright 8-bit RGB, with transparency laid over white."""
    try:
        opened = _open(content)
        if max(opened.size) > MAX_ASPECT * min(opened.size):
            raise UnreadableImage(f"over {MAX_ASPECT} times as long as it is wide; cut it into tiles")
        colours, alpha = _deep_values(content, opened)
        if colours is None or (alpha is not None and not intensity_range and usual_scale(colours)[1] == 65535):
            image = _upright(opened)
        else:
            image = to_8_bit(colours, intensity_range)
        if alpha is not None and image.mode == "RGB":
            image.putalpha(to_8_bit(alpha, None))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except UnreadableImage:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"over {MAX_PIXELS:,} pixels; shrink it or cut it into tiles") from error
    except Image.UnidentifiedImageError as error:
        heic = content[4:10] == b"ftyphe"
        raise UnreadableImage(_ADVICE[".heic", ".heif"] if heic else "not an image in a known format") from error
    except _FAULTS as error:
        if "MAX_TEXT" in str(error):
            raise UnreadableImage("its colour profile or text is over 32 MB; save it without them") from error
        raise UnreadableImage(f"damaged ({error})") from error


def encode(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "TIFF" if image.mode in ("CMYK", "F", "I") else "PNG", exif=image.getexif())
    return buffer.getvalue()
