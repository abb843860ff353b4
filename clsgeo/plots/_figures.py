"""The figures that several notebooks draw."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, MaxNLocator
from scipy.cluster import hierarchy

from ._style import MOST_LABELS, Palette, panels, plain

_GROUP = {"edgecolor": "#ff3b30", "linewidth": 1.3}
_COARSE_GROUP = {"edgecolor": "#ffb000", "linewidth": 1.6, "linestyle": "--"}


def square(rows: pd.DataFrame, classes: Sequence[str], value: str = "mmd2") -> np.ndarray:
    """Rows with one `value` for each `class_a`, `class_b` as a symmetric matrix, zero on its diagonal."""
    i, j = (pd.Index(classes).get_indexer(rows[column]) for column in ("class_a", "class_b"))
    matrix, known = np.zeros((len(classes), len(classes))), (i >= 0) & (j >= 0)
    matrix[i[known], j[known]] = matrix[j[known], i[known]] = rows[value].to_numpy()[known]
    return matrix


def _boxes(ax: Axes, groups: Mapping[str, list[str]], classes: list[str], style: dict[str, Any]) -> None:
    for keys in groups.values():
        places = [classes.index(key) for key in keys if key in classes]
        if len(places) > 1 and max(places) - min(places) == len(places) - 1:
            corner = (min(places) - 0.5,) * 2
            ax.add_patch(Rectangle(corner, len(places), len(places), fill=False, clip_on=False, zorder=3, **style))


def heatmaps(
    table: pd.DataFrame,
    palette: Palette,
    *,
    value: str = "mmd2",
    by: str = "layer",
    label: str = "MMD²",
    log: bool = True,
    columns: int = 4,
) -> Figure:
    """A class-by-class matrix for each value of the column `by`, under one colour bar (KME Figure 1).

    Solid boxes mark groups and dashed ones coarse groups. Values below the scale, negative ones included, take its
    darkest colour.
    """
    parts, classes = list(table.groupby(by, sort=False)), palette.classes
    positive = table[value][table[value] > 0]
    top = positive.max() if len(positive) else 1
    norm = (
        LogNorm(max(min(positive.quantile(0.01), top / 2), top * 1e-4), top)
        if log and len(positive)
        else Normalize(0, top)
    )
    labelled, side = len(classes) <= MOST_LABELS, max(2.5, 0.15 * min(len(classes), MOST_LABELS))
    columns = min(len(parts), 6 if len(parts) > 16 else columns)
    figure, axes = panels(len(parts), columns=columns, size=(side + 1.4 / columns, side + 0.9 * columns / len(parts)))
    for k, (ax, (title, rows)) in enumerate(zip(axes, parts, strict=True)):
        matrix = np.ma.masked_where(np.eye(len(classes), dtype=bool), square(rows, classes, value).clip(norm.vmin or 0))
        image = ax.imshow(matrix, cmap="mako", norm=norm, interpolation="none")
        ax.set(title=f"layer {title}" if by == "layer" else plain(title), facecolor="0.1", xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
        names = [palette.names[key] for key in classes]
        if labelled and k % columns == 0:
            ax.set_yticks(range(len(classes)), names)
        if labelled and k >= len(parts) - columns:
            ax.set_xticks(range(len(classes)), names, rotation=90)
        _boxes(ax, palette._groups, classes, _GROUP)
        _boxes(ax, palette._coarse_groups, classes, _COARSE_GROUP)
    if not labelled:
        figure.supxlabel(f"{len(classes)} classes, in one order along both axes")
    ticks = LogLocator(subs=(1, 2, 5)) if isinstance(norm, LogNorm) else None
    bar = figure.colorbar(image, ax=list(axes), label=label, shrink=0.7, aspect=30, ticks=ticks, format="%g")
    bar.minorticks_off()
    return figure


def trajectories(table: pd.DataFrame, anchor: str, palette: Palette, *, by: str = "kernel") -> Figure:
    """MMD² from `anchor` to every other class by layer, in a panel for each value of `by` (KME Figure 2).

    Intervals are drawn as bands where they are centred on the value shown.
    """
    rows = table[(table.class_a == anchor) | (table.class_b == anchor)]
    rows = rows.assign(other=rows.class_a.where(rows.class_a != anchor, rows.class_b))
    parts = list(rows.groupby(by, sort=False))
    figure, axes = panels(len(parts), columns=2 if len(parts) == 4 else 3, size=(4.7, 3.1))
    for ax, (title, part) in zip(axes, parts, strict=True):
        bands = "ci_centre" in part and len(palette.classes) <= MOST_LABELS and np.allclose(part.ci_centre, part.mmd2)
        for key, line in part.groupby("other"):
            ax.plot(line.layer, line.mmd2, **palette.line(key))
            if bands:
                ax.fill_between(line.layer, line.ci_low, line.ci_high, color=palette.colours[key], alpha=0.13, lw=0)
        ax.set(title=plain(title), xlabel="layer", ylabel=f"MMD² from {palette.names[anchor]}")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    palette.legend(figure, [key for key in palette.classes if key != anchor])
    return figure


def dendrogram(linkages: Mapping[str, np.ndarray], classes: Sequence[str], palette: Palette) -> Figure:
    """A panel for each title and SciPy linkage. `classes` is the order in which the linkages count them."""
    figure, axes = panels(len(linkages), size=(3.6, 1.2 + 0.2 * min(len(classes), MOST_LABELS)))
    for ax, (title, linkage) in zip(axes, linkages.items(), strict=True):
        tree = hierarchy.dendrogram(
            linkage, ax=ax, orientation="right", no_labels=True, link_color_func=lambda _: "0.3"
        )
        if len(classes) <= MOST_LABELS:
            keys = [classes[leaf] for leaf in tree["leaves"]]
            ax.set_yticks(10 * np.arange(len(keys)) + 5, [palette.names[key] for key in keys])
            ax.scatter(
                [0] * len(keys), ax.get_yticks(), 36, [palette.colours[k] for k in keys], clip_on=False, zorder=3
            )
        ax.set(title=plain(title), xlabel="MMD")
    return figure


def image_grid(images: Sequence[Any], titles: Sequence[str], *, columns: int = 10) -> Figure:
    """Small pictures, each under its title."""
    figure, axes = panels(len(images), columns=columns, size=(1.15, 1.35))
    for ax, image, title in zip(axes, images, titles, strict=True):
        ax.imshow(image)
        ax.set_title(plain(title[:16]), fontsize="small")
        ax.set_axis_off()
    return figure
