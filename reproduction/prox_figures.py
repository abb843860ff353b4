"""The Prox paper's figures and tables, drawn."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clsgeo import plots

from . import placement, proximal, runs
from .proximal import ORDERS, PLAIN, SETS, TABLE_1

_BY_CONFIGURATION = {"hue": "configuration", "errorbar": "sd"}


def _mixing() -> Figure:
    rows = runs.table(SETS["Flowers"], "07", "mixing").query("tokens.str.startswith('real')")
    figure, axes = plots.panels(2, size=(4.4, 2.7), sharey=True)
    labels = {"on_others": "weight on other images", "within_class": "of which within the class"}
    for ax, (column, label) in zip(axes, labels.items(), strict=True):
        sns.lineplot(rows, x="steps", y=column, hue="tokens", style="tokens", markers=True, palette=["C2", "C3"], ax=ax)
        ax.set(xscale="log", title=label, ylabel="share")
    plots.legend_above(figure)
    return figure


def _gains() -> Figure:
    figure, axes = plots.panels(4, size=(2.6, 3.2), sharey=True)
    names = proximal.LAYERS
    colours = dict(zip(names, ["C1", "C2"], strict=True))
    for ax, data in zip(axes, SETS, strict=True):
        gains = pd.concat({o: proximal.gains(proximal.frozen(data), o)[names] for o in ORDERS}, names=["order"])
        rows = gains.stack().reset_index(name="gain")
        style = {"linestyle": "", "dodge": 0.4, "markers": ["s", "^"], "palette": colours, "legend": ax is axes[0]}
        sns.pointplot(rows, x="order", y="gain", ax=ax, **style, **_BY_CONFIGURATION)
        ax.axhline(0, color="0.6", linewidth=0.8)
        ax.axhline(TABLE_1[data][1] - TABLE_1[data][0], color="k", ls=":", lw=1, label="ViT+Prox in the paper")
        ax.set(title=data, xlabel="test batches", ylabel=f"accuracy against {PLAIN}, points")
    axes[0].legend()
    plots.legend_above(figure)
    return figure


def _steps() -> Figure:
    figure, axes = plots.panels(4, size=(2.6, 2.8))
    for ax, (data, run) in zip(axes, SETS.items(), strict=True):
        rows = runs.table(run, "08", "steps").query("order == 'shuffled'")
        style = {"style": "configuration", "markers": True, "legend": ax is axes[0]}
        sns.lineplot(rows, x="steps", y="accuracy", ax=ax, **style, **_BY_CONFIGURATION)
        ax.set(title=data, xscale="log", xlabel="steps of the layer", ylabel="accuracy, shuffled, %")
        ax.set_xticks(rows.steps.unique(), rows.steps.unique())
        ax.minorticks_off()
    plots.legend_above(figure)
    return figure


def _with_intervals(ax: Axes, rows: pd.DataFrame, x: str, by: str, **style: Any) -> None:
    """The gain over the plain ViT and its 95% interval, with a series for each value of `by`."""
    for k, (name, part) in enumerate(rows.groupby(by, sort=False)):
        ax.errorbar(part[x], part.gain, 1.96 * part.error, label=name, color=f"C{k + 1}", marker="s^o"[k], **style)
    ax.axhline(0, color="0.6", linewidth=0.8)


def _sortedness() -> Figure:
    rows = runs.result("frozen", "gains").query("configuration != @PLAIN")
    figure, axes = plots.panels(4, columns=2, size=(4.4, 2.6), sharex=True)
    for ax, ((data, order), part) in zip(axes, rows.groupby(["data", "tuned_for"], sort=False), strict=True):
        _with_intervals(ax, part, "sortedness", "configuration", capsize=2)
        ax.axhline(TABLE_1[data][1] - TABLE_1[data][0], color="k", ls=":", lw=1, label="ViT+Prox in the paper")
        ax.set(title=f"{data}, tuned for {order} batches", xlabel="share of the images left in sorted order")
        ax.set(ylabel=f"against {PLAIN}, points")
    axes[0].legend()
    plots.legend_above(figure)
    return figure


def _learning_curves() -> Figure:
    figure, axes = plots.panels(4, columns=2, size=(4.4, 2.5))
    curves = runs.result("trained", "curves").groupby("data", sort=False)
    for pair, (data, rows) in zip(axes.reshape(2, 2), curves, strict=True):
        sns.lineplot(rows, x="step", y="loss", hue="configuration", errorbar=("pi", 100), ax=pair[0])
        sns.lineplot(rows, x="step", y=100 * rows.validation_accuracy, marker="o", ax=pair[1], **_BY_CONFIGURATION)
        pair[0].set(title=data, ylabel="training loss")
        pair[1].set(title=data, ylabel="validation accuracy, %")
    plots.legend_above(figure)
    return figure


def _tsne(data: str) -> Figure:
    palette = plots.Palette(runs.classes(SETS[data], "09"))
    figure, axes = plots.panels(6, columns=3, size=(3.3, 3))
    maps = runs.table(SETS[data], "09", "tsne").groupby(["order", "configuration"], sort=False)
    for ax, ((order, name), points) in zip(axes, maps, strict=True):
        for key, part in points.groupby("class"):
            ax.scatter(part.x, part.y, s=7, color=palette.colours[key], marker=palette.markers[key], linewidths=0)
        ax.set(title=f"{name}, {order}", xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    figure.suptitle(data)
    return figure


def _wasserstein(data: str) -> Figure:
    rows = runs.table(SETS[data], "09", "wasserstein")
    rows = rows.assign(panel=rows.configuration + ", " + rows.order)
    means = rows.groupby(["panel", "class_a", "class_b"], sort=False).wasserstein.mean().reset_index()
    palette, label = plots.Palette(runs.classes(SETS[data], "09")), "Wasserstein distance"
    figure = plots.heatmaps(means, palette, value="wasserstein", by="panel", label=label, log=False, columns=3)
    figure.suptitle(data)
    return figure


def _placement() -> Figure:
    figure, axes = plots.panels(2, size=(4.7, 3.6), sharey=True)
    place, paper = list(placement.TABLE_2).index, pd.Series(placement.TABLE_2)
    for ax, order in zip(axes, ORDERS, strict=False):
        for k, (name, label) in enumerate({"frozen": "blocks frozen", "trained": "last two blocks trained"}.items()):
            rows = runs.result("placement", name).query("against == 'none' and after != 'none' and order == @order")
            y = [place(after) + 0.25 * k for after in rows.after]
            ax.errorbar(rows.gain, y, xerr=1.96 * rows.error, fmt="so"[k], capsize=2, label=label)
        ax.plot(paper[1:] - paper["none"], range(1, len(paper)), "kx", label="the paper")
        ax.axvline(0, color="0.6", linewidth=0.8)
        ax.set(title=f"{order} test batches", xlabel="accuracy against no layer, points")
    axes[0].set_yticks(range(1, len(paper)), paper.index[1:])
    axes[0].set(ylabel="layers after blocks", ylim=(len(paper) - 0.3, 0.4))
    axes[0].legend()
    plots.legend_above(figure)
    return figure


def figures() -> Iterator[tuple[str, Figure]]:
    yield "mixing", _mixing()
    yield "gains", _gains()
    yield "sortedness", _sortedness()
    yield "steps", _steps()
    yield "learning-curves", _learning_curves()
    yield "tsne", _tsne("Mini-ImageNet")
    yield "wasserstein-flowers", _wasserstein("Flowers")
    yield "wasserstein-scene15", _wasserstein("15-Scene")
    yield "placement", _placement()
