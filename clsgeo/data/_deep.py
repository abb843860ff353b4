"""Pixels of more than 8 bits: their values, and the scale that brings them to 8.

Pillow has no 16-bit colour, and keeps each value's high byte. This is the one place that edits its tiles for the rest.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from .._base import warn

Range = tuple[float, float]
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


def deep_layout(image: ImageFile.ImageFile) -> str | None:
    """How an unloaded image of several 16-bit channels is stored, such as `RGBA;16B`; None for any other image."""
    arguments = image.tile[0].args if image.tile else None
    layout = str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
    return layout if layout[:-1] in ("RGB;16", "RGBX;16", "RGBA;16", "LA;16") else None


def deep_channels(layout: str, open_image: Callable[[], ImageFile.ImageFile], load: Callable[..., Any]) -> np.ndarray:
    """The 16-bit values: RGB, and then alpha if there is any."""

    def read_as(layout: str) -> np.ndarray:
        image = open_image()
        image.tile = [
            tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
            for tile in image.tile
        ]
        return np.asarray(load(image), np.uint16)

    if layout.startswith("LA"):  # its four bytes, read as four channels
        pairs = read_as("RGBA")
        return (256 * pairs[..., ::2] + pairs[..., 1::2])[..., [0, 0, 0, 1]]
    return 256 * read_as(layout) + read_as(layout[:-1] + _OTHER_BYTE[layout[-1]])


def usual_scale(values: np.ndarray) -> Range:
    """The narrowest usual range that holds the values, or else their own."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    tops = ([1] if values.dtype.kind == "f" else []) + [255, 4095, 65535]
    usual = ((0, top) for top in tops if low >= -0.05 * top and high <= top * (1.05 if top == 1 else 1))
    return next(usual, (low, max(high, low + 1)))


def to_8_bit(values: np.ndarray, scale: Range | None) -> Image.Image:
    black, white = scale or usual_scale(values)
    scaled = (np.nan_to_num(values.astype(np.float64), nan=black) - black) / (white - black)
    return Image.fromarray(np.rint(255 * scaled.clip(0, 1)).astype(np.uint8))


def warn_if_scales_differ(examples: Mapping[Range | None, str]) -> None:
    """`examples` names an image for each scale that was chosen; None stands for 8-bit images."""
    scales = sorted(filter(None, examples), key=lambda scale: scale[1] - scale[0])
    if len(scales) > 1:
        narrow, wide = (f"{examples[s]!r} from {s[0]:g} to {s[1]:g}" for s in (scales[0], scales[-1]))
        warn(
            f"The 16-bit or float images were scaled differently ({narrow}, but {wide}), so their brightness cannot be "
            f"compared. Give them one scale in a manifest, such as `intensity_range: "
            f"[{min(s[0] for s in scales):g}, {max(s[1] for s in scales):g}]`."
        )
