"""What bfloat16 does to each cell's MMD², and what another sample does, both as shares of it. Give IMAGES=FOLDER."""

import os
import sys
from collections.abc import Iterator

import numpy as np

import clsgeo
from clsgeo.data import open_dataset

from .common import Row, error_over_spread


def measure() -> Iterator[Row]:
    if not os.environ.get("IMAGES"):
        sys.exit("Give a folder of classes: make bench ONLY=precision IMAGES=FOLDER [N_PER_CLASS=60] [MODEL=ID]")
    data, n = open_dataset(os.environ["IMAGES"]), int(os.environ.get("N_PER_CLASS", 60))
    if min(data.counts().values()) < 2 * n:
        sys.exit(f"Two samples of {n} need {2 * n} images of each class. Lower N_PER_CLASS.")
    model = os.environ.get("MODEL", "google/vit-base-patch16-224")
    rounded = clsgeo.extract(data, model, n_per_class=n, precision="bfloat16")
    both = clsgeo.extract(data, model, n_per_class=2 * n)  # a larger sample starts with the smaller one
    exact, other = (both.select(dict.fromkeys(both, rows)) for rows in (slice(n), slice(n, None)))
    for kernel in ("cosine", "rbf_shared", "rbf_mixture", "laplace_mixture"):
        a, b, c = (clsgeo.separability(states, kernel=kernel) for states in (exact, rounded, other))
        change = (b.mmd2 - a.mmd2).abs()
        # Two independent estimates differ by √2 standard errors. One pair says little, so pool each layer's cells.
        error = ((c.mmd2 - a.mmd2) ** 2 / 2).groupby(a.layer).transform("mean") ** 0.5
        size = (a.mmd2**2).groupby(a.layer).transform("mean") ** 0.5
        yield {
            "kernel": kernel,
            "cells": len(a),
            "images_a_class": n,
            "median_change": np.median(change / size),
            "median_sampling_error": np.median(error / size),
            "change_over_error_99th_percentile": np.quantile(change / error, 0.99),
            "change_over_error_largest": np.max(change / error),
            "states_error_over_spread": error_over_spread(rounded.stack()[0], exact.stack()[0]),
        }
