"""Class-by-class matrices."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, MaxNLocator

from ._style import MOST_LABELS, Palette, in_words, panels, plain

MOST_VALUES = 12  # classes whose cells can hold a number
_CELL_INCHES = 0.34  # the room that a number needs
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


def _print_values(ax: Axes, image: AxesImage, matrix: np.ndarray) -> None:
    for (i, j), value in np.ma.ndenumerate(matrix):
        is_dark = np.dot(image.cmap(image.norm(image.get_array()[i, j]))[:3], [0.3, 0.6, 0.1]) < 0.55  # type: ignore[index]
        digits = 0 if abs(value) >= 10 or value == round(value) else 1 if abs(value) >= 1 else 2 + (abs(value) < 0.01)
        text = re.sub(r"^(-?)0\.", r"\1.", f"{value:.{digits}f}")
        ax.text(j, i, text, color="w" if is_dark else "k", ha="center", va="center", size=8, in_layout=False)


def _label_inches(palette: Palette) -> float:
    """The room that the longest class name takes beside a matrix."""
    return 0.07 * max(len(palette.names[key]) for key in palette.classes) if len(palette.classes) <= MOST_LABELS else 0


def _name_classes(ax: Axes, palette: Palette, left: bool, below: bool) -> None:
    names = [palette.names[key] for key in palette.classes] if len(palette.classes) <= MOST_LABELS else []
    ax.set_yticks(range(len(names) * left), names * left)
    ax.set_xticks(range(len(names) * below), names * below, rotation=90)
    ax.spines[:].set_visible(False)


def _colour_scale(values: pd.Series, log: bool, limits: tuple[float, float] | None) -> Normalize:
    positive = values[values > 0]
    if limits and limits[0] < 0:
        return CenteredNorm(0, max(map(abs, limits)))
    if positive.empty:
        return Normalize(*(limits or (0, 1)))
    top = positive.max()
    bottom = max(min(positive.quantile(0.01), top / 2), top * 1e-4)
    return LogNorm(*(limits or (bottom, top))) if log else Normalize(*(limits or (0, top)))


def heatmaps(
    table: pd.DataFrame,
    palette: Palette,
    *,
    value: str = "mmd2",
    by: str = "layer",
    label: str = "MMD²",
    log: bool = True,
    columns: int = 4,
    limits: tuple[float, float] | None = None,
) -> Figure:
    """A class-by-class matrix for each value of the column `by`, under one colour bar (KME Figure 1).

    Solid boxes mark groups and dashed ones coarse groups. Up to 12 classes get their values printed, if `columns`
    panels leave room. Values below the scale, negative ones included, take its darkest colour. `limits` sets the ends
    of the scale; with a negative one it diverges from zero.
    """
    parts, classes = list(table.groupby(by, sort=False)), palette.classes
    norm, n, room = _colour_scale(table[value], log, limits), len(classes), _label_inches(palette)
    columns = min(len(parts), 6 if len(parts) > 16 else columns)
    with_values = n <= MOST_VALUES and columns * n * _CELL_INCHES <= 10.5
    side = max(2.3, _CELL_INCHES * n if with_values else 0.16 * min(n, MOST_LABELS))
    size = (side + 0.15 + (room + 1) / columns, side + 0.35 + (room + 0.3) / math.ceil(len(parts) / columns))
    figure, axes = panels(len(parts), columns=columns, size=size)
    for k, (ax, (title, rows)) in enumerate(zip(axes, parts, strict=True)):
        matrix = np.ma.masked_where(np.eye(n, dtype=bool), square(rows, classes, value))
        colours = "vlag" if isinstance(norm, CenteredNorm) else "mako"
        image = ax.imshow(matrix.clip(norm.vmin or 0), cmap=colours, norm=norm, interpolation="none")
        ax.set_title(f"layer {title}" if by == "layer" else plain(in_words(title)))
        _name_classes(ax, palette, left=k % columns == 0, below=k >= len(parts) - columns)
        _boxes(ax, palette._groups, classes, _GROUP)
        _boxes(ax, palette._coarse_groups, classes, _COARSE_GROUP)
        if with_values:
            _print_values(ax, image, matrix)
    if n > MOST_LABELS:
        figure.supxlabel(f"{n} classes, in one order along both axes")
    is_count = pd.api.types.is_integer_dtype(table[value])
    ticks = LogLocator(subs=(1, 2, 5)) if isinstance(norm, LogNorm) else MaxNLocator("auto", integer=is_count)
    bar = figure.colorbar(image, ax=list(axes), label=label, shrink=0.8, aspect=30, ticks=ticks, format="%g")
    bar.minorticks_off()
    return figure


def confusion(counts: pd.DataFrame, palette: Palette) -> Figure:
    """`counts` of images, with a row for each true class and a column for each answer."""
    n = len(palette.classes)
    matrix = counts.reindex(index=palette.classes, columns=palette.classes, fill_value=0).to_numpy()
    side = max(2.3, min(_CELL_INCHES * n, 6)) + _label_inches(palette) + 0.4
    figure, [ax] = panels(1, size=(side + 0.9, side))
    image = ax.imshow(matrix, cmap="Blues", vmin=0, interpolation="none")
    _name_classes(ax, palette, left=True, below=True)
    ax.set(xlabel="answer", ylabel="true class")
    if n <= MOST_VALUES:
        _print_values(ax, image, np.ma.masked_equal(matrix, 0))
    figure.colorbar(image, label="images", shrink=0.8, ticks=MaxNLocator("auto", integer=True))
    return figure
