"""The damage that the notebooks do to images, to see how a method fails."""

import zlib

import numpy as np
from PIL import Image, ImageFilter


def corrupt(image: Image.Image) -> Image.Image:
    """Blur by 2% of the shorter side, then add noise of 20 grey levels. The same image always gets the same noise."""
    blurred = np.asarray(image.convert("RGB").filter(ImageFilter.GaussianBlur(0.02 * min(image.size))))
    noise = np.random.RandomState(zlib.crc32(image.tobytes())).normal(0, 20, (*blurred.shape[:2], 1))
    return Image.fromarray((blurred + noise).clip(0, 255).astype(np.uint8))
