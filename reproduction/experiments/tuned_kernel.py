"""The tuned kernel on disjoint halves of the animals, under each way of tuning it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import clsgeo

N_SPLITS = 3
TUNINGS: dict[str, dict[str, Any]] = {
    "the paper's grid": {},
    "the paper's grid, closed form": {"n_bootstrap": None},
    "the author's grid": {"n_scales": (3,), "thetas": (0.95, 0.97, 0.99)},
    "one shared Gaussian": {"kernel": "rbf_shared"},
    "cosine": {"kernel": "cosine"},
}


def animals(images: Path) -> clsgeo.States:
    return clsgeo.extract({"extends": "imagenet-animals", "source": str(images / "animals")}, precision="auto")


def run(images: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    states, tables = animals(images), []
    for split in range(N_SPLITS):
        for half, part in enumerate(states.split(0.5, split)):
            for name, options in TUNINGS.items():
                cells = clsgeo.separability(part, seed=2 * split + half, **options)
                cells = cells[["layer", "class_a", "class_b", "mmd2", "snr"]]
                tables.append(cells.assign(tuning=name, split=split, half=half))
    yield "cells", pd.concat(tables)
