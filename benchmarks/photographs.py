"""JPEG files of the size of ImageNet's, made from the bundled sample."""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from clsgeo.data import open_dataset


def write_photographs(root: Path, n_classes: int, n: int) -> Iterator[Path]:
    """`n` distinct enlarged crops a class, 500 x 375, with grain so that decoding costs what a photograph's does."""
    data, rng = open_dataset("cifar10-sample"), np.random.default_rng(0)
    grain = rng.integers(-8, 9, (375, 500, 1), dtype=np.int16)
    for k, items in zip(range(n_classes), cycle(data._queues("all", 0).values())):
        (folder := root / f"c{k:02}").mkdir(parents=True)
        for i, item in zip(range(n), cycle(items)):
            left, top = rng.uniform(0, 4, 2)
            image = data.image(item.name).rotate(90 * (k // len(data.classes)))  # so that further classes differ
            pixels = np.asarray(image.resize((500, 375), box=(left, top, left + 28, top + 28))) + grain
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := folder / f"{i}.jpg", quality=90)
            yield file
