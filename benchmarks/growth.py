"""Time and peak memory against images (one tuned cell) and against classes (50 images each, 12 layers)."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pandas as pd

import clsgeo

from .common import RESULTS, Row, peak_gigabytes, synthetic_states, timed

BLOCK = 700


def _one(method: str, classes: int, images: int) -> Row:
    by_images = method in ("exact", "blocks")
    states = synthetic_states(classes, images, 1 if by_images else 12)
    kernel, block_size = "rbf_mixture" if by_images else method, BLOCK if method == "blocks" else None
    seconds, table = timed(lambda: clsgeo.separability(states, kernel=kernel, block_size=block_size))
    row = {"method": method, "classes": classes, "images": images, "cells": len(table), "seconds": seconds}
    row["peak_gb"] = peak_gigabytes()
    print(f"{method}, {classes} classes of {images}: {seconds:.1f} s, {row['peak_gb']:.1f} GB", flush=True)
    if method == "blocks" and images <= 7000:  # with one fixed kernel, so that only the estimator differs
        exact = clsgeo.separability(states, kernel="rbf_shared").mmd2[0]
        blocks = [clsgeo.separability(states, kernel="rbf_shared", block_size=BLOCK, seed=s).mmd2[0] for s in range(3)]
        row["largest_relative_error"] = max(abs(value / exact - 1) for value in blocks)
    return row


def _draw(table: pd.DataFrame) -> None:
    import seaborn as sns

    from clsgeo import plots

    plots.use_style()
    figure, axes = plots.panels(4, columns=2, size=(4.2, 2.7))
    by_images = table.method.isin(["exact", "blocks"])
    sides = [
        (table[by_images], "images", "images a class (one tuned cell)"),
        (table[~by_images], "classes", "classes of 50 images (12 layers)"),
    ]
    for pair, (rows, x, label) in zip(axes.reshape(2, 2), sides, strict=True):
        for ax, y, unit in zip(pair, ["seconds", "peak_gb"], ["seconds", "peak memory, GB"], strict=True):
            sns.lineplot(rows, x=x, y=y, hue="method", style="method", markers=True, ax=ax)
            scale = {"yscale": "log", "ylim": (1, None)} if y == "seconds" else {"ylim": (0, 1.1 * rows[y].max())}
            ax.set(xscale="log", xlabel=label, ylabel=unit, **scale)
            ax.yaxis.set_major_formatter("{x:g}")
            ax.set_xticks(rows[x].unique(), rows[x].unique())
            ax.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    figure.savefig(RESULTS / "growth.png", dpi=110)


def measure() -> Iterator[Row]:
    cases = [("exact", 2, n) for n in (700, 1750, 3500, 7000)] + [("blocks", 2, n) for n in (1750, 7000, 28000)]
    cases += [(kernel, classes, 50) for kernel in ("cosine", "rbf_shared") for classes in (30, 100, 300, 1000)]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:  # a fresh peak for each
        rows = list(pool.map(_one, *zip(*cases, strict=True)))
    _draw(pd.DataFrame(rows))
    yield from rows
