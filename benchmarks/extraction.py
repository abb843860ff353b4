"""ViT-Base from JPEG files of 500 x 375 pixels, decoding included and loading the model left out."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers
from PIL import Image

import clsgeo
from clsgeo._base._devices import pick_device
from clsgeo.backbones._locate import DEFAULT_MODEL, folder_of
from clsgeo.backbones._summary import open_model

from .common import Row, product_rate, timed

IMAGES, ROUNDS = 32, 3
FLOPS = 12 * 197 * 768 * (24 * 768 + 4 * 197) + 2 * 196 * 768**2  # of the whole model, for one image


def measure() -> Iterator[Row]:
    device, checkpoint, rng = pick_device("auto"), folder_of(DEFAULT_MODEL), np.random.default_rng(0)
    model = transformers.AutoModelForImageClassification.from_pretrained(checkpoint).to(device)
    processor = transformers.AutoImageProcessor.from_pretrained(checkpoint)
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{i}.jpg") for i in range(IMAGES)]
        for file in files:
            Image.fromarray(rng.integers(256, size=(75, 100, 3), dtype=np.uint8)).resize((500, 375)).save(
                file, quality=90
            )

        @torch.inference_mode()
        def stock(size: int) -> np.ndarray:
            states = []
            for start in range(0, IMAGES, size):
                inputs = processor(
                    [Image.open(file).convert("RGB") for file in files[start:][:size]], return_tensors="pt"
                )
                hidden = model(**inputs.to(device), output_hidden_states=True).hidden_states
                states.append(torch.stack([layer[:, 0] for layer in hidden[1:]], 1).cpu().numpy())
            return np.concatenate(states)

        opened = open_model(DEFAULT_MODEL, None, image_size=None, crop_positions=False, preprocess=None)
        opened[1]()

        def ours() -> np.ndarray:
            with (
                patch.dict(os.environ, CLSGEO_CACHE=tempfile.mkdtemp(dir=scratch)),
                patch("clsgeo._states._extract._open_model", return_value=opened),
            ):
                return clsgeo.extract(files)["unlabelled"]

        paths = {f"transformers, batch {size}": partial(stock, size) for size in (2, 4, 8, 16)} | {"clsgeo": ours}
        times, results, rates = defaultdict(list), {}, []
        for _ in range(ROUNDS):  # in turns, so that a change in the machine's speed hits all alike
            for name, work in paths.items():
                seconds, results[name] = timed(work)
                times[name].append(seconds)
                rates.append(product_rate())
    speeds = {name: IMAGES / np.median(seconds) for name, seconds in times.items()}
    expected, best = results["transformers, batch 8"], max(v for name, v in speeds.items() if name != "clsgeo")
    spread = np.linalg.norm(expected - expected.mean(0), axis=2).mean(0)
    for name, speed in speeds.items():
        yield {
            "path": name,
            "images_a_second": speed,
            "against_best_stock": speed / best,
            "share_of_product_limit": speed * FLOPS / np.median(rates),
            "error_over_spread": (np.linalg.norm(results[name] - expected, axis=2) / spread).max(),
        }
