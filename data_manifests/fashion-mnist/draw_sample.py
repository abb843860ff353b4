"""Draw the bundled sample from the Fashion-MNIST files, such as those of Debian's dataset-fashion-mnist.

Usage: python draw_sample.py /usr/share/datasets/fashion-mnist
"""

import gzip
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle-boot"]
SPLITS = {"train": ("train", 100), "test": ("t10k", 30)}


def read_idx(path: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def main(folder: Path) -> None:
    rng = np.random.RandomState(0)
    with zipfile.ZipFile(Path(__file__).with_name("sample.zip"), "w") as archive:
        for split, (prefix, count) in SPLITS.items():
            images = read_idx(folder / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
            labels = read_idx(folder / f"{prefix}-labels-idx1-ubyte.gz", 8)
            for label, name in enumerate(CLASSES):
                for index in sorted(rng.choice(np.flatnonzero(labels == label), count, replace=False)):
                    png = io.BytesIO()
                    Image.fromarray(images[index]).save(png, "PNG", optimize=True)
                    archive.writestr(zipfile.ZipInfo(f"{split}/{name}/{index:05}.png"), png.getvalue())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
