"""The KME paper's figures, and ours about it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clsgeo import plots

from . import confidence, deit, halves, objects, runs, separability, ties
from .separability import DINO, MIXTURE, SETS, VIT
from .studies import AUTHOR, COSINE, PAPER, SHARED, Study
from .ties import DEIT

ANIMALS, WOOF = SETS["animals"], confidence.SEEDS[0]
TUNINGS = [PAPER, AUTHOR, SHARED, COSINE]
BY_TUNING: dict[str, Any] = {"hue": "tuning", "style": "tuning", "hue_order": TUNINGS, "style_order": TUNINGS}
BY_TUNING |= {"markers": True, "errorbar": ("pi", 100)}


def _palette(run: str) -> plots.Palette:
    return plots.Palette(runs.classes(run, "04"))


def _heatmaps(cells: pd.DataFrame, palette: plots.Palette, kernel: str, title: str) -> Figure:
    figure = plots.heatmaps(cells[cells.kernel == kernel], palette, label=f"MMD², {plots.in_words(kernel)}")
    figure.suptitle(title)
    return figure


def _first_repeat(study: Study) -> pd.DataFrame:
    return study.cells[(study.cells[study.repeats] == 0).all(axis=1)].rename(columns={"tuning": "kernel"})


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
    mixture, *others = map(plots.in_words, separability.KERNELS)
    orders = dict.fromkeys(["hue_order", "style_order"], (mixture, separability.ASCENT, *others))  # as TUNINGS' colours
    for ax, key in zip(axes, [(m, g) for m in (VIT, DINO) for g in ("groups", "coarse groups")], strict=True):
        style = {"hue": "kernel", "style": "kernel", "markers": True, "errorbar": ("pi", 100), "legend": ax is axes[0]}
        rows = parts.get_group(key)
        sns.lineplot(rows.assign(kernel=rows.kernel.map(plots.in_words)), x="layer", y="auc", ax=ax, **style, **orders)
        ax.axhline(0.5, color="0.6", linewidth=0.8)
        ax.set(title=", ".join(key), ylabel="AUC", ylim=(0, 1.03))
    plots.legend_above(figure)
    return figure


def _halves() -> Figure:
    figure, axes = plots.panels(2, size=(4.7, 3), sharey=True)
    for ax, (value, name) in zip(axes, halves.VALUES.items(), strict=True):
        sns.lineplot(halves.study().auc(value), x="layer", y="auc", ax=ax, legend=ax is axes[0], **BY_TUNING)
        ax.axhline(0.5, color="0.6", linewidth=0.8)
        ax.set(title=f"pairs ranked by {name}", ylabel="AUC", ylim=(0.3, 1.02))
    plots.legend_above(figure)
    return figure


def _both_models() -> Figure:
    figure, axes = plots.panels(4, columns=2, size=(4.5, 2.6), sharex=True, sharey="row")
    for k, (model, study) in enumerate({VIT: halves.study(), DEIT: deit.study()}.items()):
        means = study.cells.groupby(["tuning", *study.repeats, "layer"], as_index=False).mmd2.mean()
        above, below = axes[k], axes[k + 2]
        sns.lineplot(means, x="layer", y="mmd2", ax=above, legend=k == 0, **BY_TUNING)
        sns.lineplot(study.auc(), x="layer", y="auc", ax=below, legend=False, **BY_TUNING)
        above.set(title=model, ylabel="mean MMD² between classes")
        below.set(ylabel="AUC for the groups", ylim=(0.3, 1.02))
        below.axhline(0.5, color="0.6", linewidth=0.8)
    axes[0].set(yscale="log")
    plots.legend_above(figure)
    return figure


def _backbones() -> Figure:
    """In the book's words, where an MMD² is a gap."""
    figure, (first, *others) = plots.panels(4, size=(2.7, 2.9))
    by_layer = deit.side_by_side()
    for model, marker in {VIT: "o", DEIT: "s"}.items():
        first.plot(by_layer[model], marker=marker, label=model)
    first.set(title="all layers", xlabel="layer", ylabel="mean gap", ylim=0)
    first.legend()
    for ax, layer in zip(others, (4, 8, 12), strict=True):
        pairs = deit.shared_distances().loc[layer]
        ax.plot(pairs[VIT], pairs[DEIT], "o", color="0.3", alpha=0.6)
        ax.set(xlabel=f"gap in {VIT}", ylabel=f"gap in {DEIT}", xlim=0, ylim=0)
        ax.set_title(f"layer {layer}: rank correlation {by_layer.rank_correlation[layer]:.2f}")
    return figure


def _support() -> Figure:
    figure, axes = plots.panels(2, size=(4.7, 3.1), sharey=True)
    places = np.arange(len(ties.RULES))
    for ax, contests in zip(axes, (ties.ALL, ties.ONE_SOURCE), strict=True):
        right, wrong = (ties.backed(contests, correct).loc[ties.RULES] for correct in (True, False))
        for rows, shift, marker, label in [(right, -0.13, "o", "is right"), (wrong, 0.13, "s", "is wrong")]:
            reach = rows.percent - rows.ci_low, rows.ci_high - rows.percent
            ax.errorbar(rows.percent, places + shift, xerr=reach, fmt=marker, label=f"the model's choice {label}")
        where = "all contests" if contests == ties.ALL else "both classes from one source"
        ax.set(title=f"{where}: {right.n.max()} right, {wrong.n.max()} wrong", xlim=(0, 100))
        ax.set(xlabel="choices that the rule backs, %")
        ax.axvline(50, color="0.6", linewidth=0.8)
    axes[0].set_yticks(places, [ties.name(*rule) for rule in ties.RULES])
    axes[0].invert_yaxis()
    axes[0].legend()
    plots.legend_above(figure)
    return figure


def _dog_scores(file: str) -> pd.DataFrame:
    return runs.table(WOOF, "05", "example_scores").query("file == @file")


def _scores(ax: Axes, rows: pd.DataFrame, palette: plots.Palette, kernel: str, widths: dict[str, float]) -> None:
    for key, width in widths.items():
        path = rows[(rows["class"] == key) & (rows.kernel == kernel)]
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
            _scores(ax, _dog_scores(query.file), _palette(WOOF), kernel, {query.first: 2.2, query.second: 1})
            ax.set(title=f"{'right' if query.first == query.truth else 'wrong'}, softmax gap {query.gap:.1%}")
            ax.set_ylim(top=ax.get_ylim()[1] + 0.45 * (ax.get_ylim()[1] - ax.get_ylim()[0]))  # room for the legend
            ax.legend(loc="upper right", fontsize="small", labelspacing=0.1, borderaxespad=0)
    return figure


def _all_classes(scores: pd.DataFrame, truth: str, palette: plots.Palette) -> Figure:
    figure, axes = plots.panels(2, size=(4.8, 3))
    for ax, kernel in zip(axes, confidence.KERNELS, strict=True):
        _scores(ax, scores, palette, kernel, {key: 3 if key == truth else 1 for key in palette.classes})
    figure.suptitle(f"one {palette.names[truth]} against every class")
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


def _all_heatmaps() -> Iterator[tuple[str, Figure]]:
    vit, dino = (separability.animals().query(q) for q in ("seed == 0", f"seed == 1 and model == '{DINO}'"))
    animals, ascent = _palette(ANIMALS), separability.animals().query("seed == 1")
    yield "headline", _heatmaps(vit[vit.layer % 3 == 0], animals, "rbf_shared", "")
    yield "animals-ascent", _heatmaps(ascent, animals, separability.ASCENT, f"animals, {VIT}")
    yield "animals-author", _heatmaps(_first_repeat(halves.study()), animals, AUTHOR, f"half of the animals, {VIT}")
    for kernel in separability.KERNELS[:3]:
        yield f"animals-{kernel}", _heatmaps(vit, animals, kernel, f"animals, {VIT}")
    for name in ("pets", "Imagewoof"):
        for kernel in (MIXTURE, "cosine"):
            cells = runs.table(SETS[name], "04", "separability")
            yield f"{name.lower()}-{kernel}", _heatmaps(cells, _palette(SETS[name]), kernel, f"{name}, {VIT}")
    for kernel in separability.KERNELS[:2]:
        yield f"dinov2-{kernel}", _heatmaps(dino, animals, kernel, f"animals, {DINO}")
    for kernel, tuning in {MIXTURE: PAPER, "rbf_shared": SHARED}.items():
        yield f"deit-{kernel}", _heatmaps(_first_repeat(deit.study()), animals, tuning, f"animals, {DEIT}")
    things = _first_repeat(objects.study(VIT))
    for kernel, tuning in {MIXTURE: PAPER, "cosine": COSINE}.items():
        yield f"objects-{kernel}", _heatmaps(things, plots.Palette(objects.classes()), tuning, f"objects, {VIT}")


def figures() -> Iterator[tuple[str, Figure]]:
    yield "halves", _halves()
    yield "deit", _both_models()
    yield "support", _support()
    yield "backbones", _backbones()

    animals, names = _palette(ANIMALS), runs.classes(ANIMALS, "04").names
    [boxer] = [key for key, name in names.items() if name == runs.record(ANIMALS, "04")["parameters"]["anchor"]]
    yield "deit-trajectories", plots.trajectories(_first_repeat(deit.study()), boxer, animals)
    yield "deit-all-classes", _all_classes(runs.result("deit", "example_scores"), boxer, animals)
    yield "trajectories", plots.trajectories(separability.animals().query("seed == 0"), boxer, animals)
    dino = separability.animals().query("seed == 1 and model == @DINO")
    yield "dinov2-trajectories", plots.trajectories(dino, boxer, animals)

    query = runs.table(WOOF, "05", "held_out").iloc[0]
    yield "all-classes", _all_classes(_dog_scores(query.file), query.truth, _palette(WOOF))
    yield "near-ties", _near_ties()
    yield "common-curve", _common_curve()
    yield "layers", _layers()
    yield "seeds", _seeds()
    yield "groups", _groups()
    yield from _all_heatmaps()
