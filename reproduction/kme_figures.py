"""The KME paper's figures, and ours about it."""

from collections.abc import Iterator

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clsgeo import plots

from . import confidence, halves, runs, separability
from .separability import DINO, MIXTURE, SETS, VIT

ANIMALS, WOOF = SETS["animals"], confidence.SEEDS[0]


def _palette(run: str) -> plots.Palette:
    return plots.Palette(runs.classes(run, "04"))


def _heatmaps(cells: pd.DataFrame, run: str, kernel: str, title: str, columns: int = 4) -> Figure:
    figure = plots.heatmaps(
        cells[cells.kernel == kernel], _palette(run), label=f"MMD², {plots.in_words(kernel)}", columns=columns
    )
    figure.suptitle(title)
    return figure


def _layers() -> Figure:
    layers = runs.table(ANIMALS, "02", "layers")
    labels = {"median_distance": "median distance", "mean_cosine": "mean cosine", "rank_0.95": "rank at θ = 0.95"}
    figure = plots.lines(layers, "layer", list(labels), labels=labels)
    figure.axes[0].set(yscale="log")
    return figure


def _seeds() -> Figure:
    cells, labels = runs.table(ANIMALS, "03", "selection"), {"snr": "best SNR", "mmd2": "MMD² reported"}
    figure = plots.lines(cells, "layer", list(labels), labels=labels, units="seed", estimator=None, alpha=0.6)
    names = runs.classes(ANIMALS, "03").names
    figure.suptitle(f"{names[cells.class_a[0]]} against {names[cells.class_b[0]]}, under eight bootstrap seeds")
    return figure


def _groups() -> Figure:
    figure, axes = plots.panels(4, columns=2, size=(4.5, 2.7), sharey=True)
    parts = separability.recovery().groupby(["model", "grouping"])
    for ax, key in zip(axes, [(m, g) for m in (VIT, DINO) for g in ("groups", "coarse groups")], strict=True):
        style = {"hue": "kernel", "style": "kernel", "markers": True, "errorbar": ("pi", 100), "legend": ax is axes[0]}
        orders = dict.fromkeys(
            ["hue_order", "style_order"], (*map(plots.in_words, separability.KERNELS), separability.ASCENT)
        )
        rows = parts.get_group(key)
        sns.lineplot(rows.assign(kernel=rows.kernel.map(plots.in_words)), x="layer", y="auc", ax=ax, **style, **orders)
        ax.axhline(0.5, color="0.6", linewidth=0.8)
        ax.set(title=", ".join(key), ylabel="AUC", ylim=(0, 1.03))
    plots.legend_above(figure)
    return figure


def _halves() -> Figure:
    figure, axes = plots.panels(2, size=(4.7, 3), sharey=True)
    for ax, (value, name) in zip(axes, halves.VALUES.items(), strict=True):
        style = {"hue": "tuning", "style": "tuning", "markers": True, "errorbar": ("pi", 100), "legend": ax is axes[0]}
        sns.lineplot(halves.recovery(value), x="layer", y="auc", ax=ax, **style)
        ax.axhline(0.5, color="0.6", linewidth=0.8)
        ax.set(title=f"pairs ranked by {name}", ylabel="AUC", ylim=(0.3, 1.02))
    plots.legend_above(figure)
    return figure


def _scores(ax: Axes, file: str, kernel: str, widths: dict[str, float]) -> None:
    rows, palette = (
        runs.table(WOOF, "05", "example_scores").query("file == @file and kernel == @kernel"),
        _palette(WOOF),
    )
    for key, width in widths.items():
        path = rows[rows["class"] == key]
        label = f"{palette.names[key]} ({path.score.mean():.3f})"
        ax.plot(path.layer, path.score, label=label, **palette.line(key))[0].set_linewidth(width)
    ax.set(xlabel="layer", ylabel=f"score, {kernel}")


def _near_ties() -> Figure:
    queries = runs.table(WOOF, "05", "held_out").sort_values("gap")
    right = queries["first"] == queries.truth
    examples = pd.concat([queries[right][:3], queries[~right][:2]])
    figure, axes = plots.panels(10, columns=2, size=(4.5, 1.9))
    for row, query in zip(axes.reshape(5, 2), examples.itertuples(), strict=True):
        for ax, kernel in zip(row, confidence.KERNELS, strict=True):
            _scores(ax, query.file, kernel, {query.first: 2.2, query.second: 1})
            ax.set(title=f"{'right' if query.first == query.truth else 'wrong'}, softmax gap {query.gap:.1%}")
            ax.set_ylim(top=ax.get_ylim()[1] + 0.45 * (ax.get_ylim()[1] - ax.get_ylim()[0]))  # room for the legend
            ax.legend(loc="upper right", fontsize="small", labelspacing=0.1, borderaxespad=0)
    return figure


def _all_classes() -> Figure:
    query, palette = runs.table(WOOF, "05", "held_out").iloc[0], _palette(WOOF)
    figure, axes = plots.panels(2, size=(4.8, 3))
    for ax, kernel in zip(axes, confidence.KERNELS, strict=True):
        _scores(ax, query.file, kernel, {key: 3 if key == query.truth else 1 for key in palette.classes})
    figure.suptitle(f"one {palette.names[query.truth]} against every class")
    palette.legend(figure)
    return figure


def _common_curve() -> Figure:
    figure, axes = plots.panels(2, size=(4.4, 2.7))
    for ax, (kernel, rows) in zip(axes, runs.table(WOOF, "05", "common_curve").groupby("kernel"), strict=True):
        ax.plot(rows.layer, rows["mean"], "o-", label="mean of all queries and classes")
        ax.fill_between(rows.layer, rows["mean"] - rows.sd, rows["mean"] + rows.sd, alpha=0.25, lw=0, label="± 1 s.d.")
        ax.set(title=kernel, xlabel="layer", ylabel="score", ylim=(0, 1.02))
    axes[0].legend()
    return figure


def figures() -> Iterator[tuple[str, Figure]]:
    vit, dino = (separability.animals().query(q) for q in ("seed == 0", f"seed == 1 and model == '{DINO}'"))
    ascent = separability.animals().query("seed == 1")
    yield "animals-ascent", _heatmaps(ascent, ANIMALS, separability.ASCENT, f"animals, {VIT}")
    author = halves.cells().query("split == 0 and half == 0").rename(columns={"tuning": "kernel"})
    yield "animals-author", _heatmaps(author, ANIMALS, halves.AUTHOR, f"half of the animals, {VIT}")
    yield "halves", _halves()
    yield "headline", _heatmaps(vit[vit.layer % 3 == 0], ANIMALS, "rbf_shared", "")
    yield "layers", _layers()
    yield "seeds", _seeds()
    for kernel in separability.KERNELS[:3]:
        yield f"animals-{kernel}", _heatmaps(vit, ANIMALS, kernel, f"animals, {VIT}")
    for name in ("pets", "Imagewoof"):
        for kernel in (MIXTURE, "cosine"):
            cells = runs.table(SETS[name], "04", "separability")
            yield f"{name.lower()}-{kernel}", _heatmaps(cells, SETS[name], kernel, f"{name}, {VIT}")
    for kernel in separability.KERNELS[:2]:
        yield f"dinov2-{kernel}", _heatmaps(dino, ANIMALS, kernel, f"animals, {DINO}")
    anchor = runs.classes(ANIMALS, "04").names
    [boxer] = [key for key, name in anchor.items() if name == runs.record(ANIMALS, "04")["parameters"]["anchor"]]
    yield "trajectories", plots.trajectories(vit, boxer, _palette(ANIMALS))
    yield "dinov2-trajectories", plots.trajectories(dino, boxer, _palette(ANIMALS))
    yield "groups", _groups()
    yield "near-ties", _near_ties()
    yield "all-classes", _all_classes()
    yield "common-curve", _common_curve()
