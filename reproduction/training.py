"""Whether the runs with every block trained count as trained; and Prox claim 8, on converging faster."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from . import runs
from .claims import INCONCLUSIVE, Claim, Estimate, markdown, number, row, verdict
from .experiments._every_block import N_EPOCHS, SETS
from .prox_paper import CONFIGURATIONS, FIXED, LABELS, LEARNABLE, PLAIN, TABLE_1

SETTING = "far: ViT-Tiny"


def tested(data: str, name: str, order: str = "shuffled", longest: bool = False) -> pd.Series:
    """A model's accuracy and its gain over the plain ViT, with the folds pooled.

    With `longest`, here and below, each long run takes the place of its shorter one.
    """
    about = {"data": data, "configuration": name, "order": order}
    if longest:
        return row(runs.result("table_1", "longest"), **about)
    return row(runs.result("table_1", "gains"), n_epochs=N_EPOCHS, **about)


def over_probe(data: str) -> Estimate:
    probe = tested(data, "frozen probe")
    return Estimate.around(-probe.gain, probe.error)


def trained_sets() -> list[str]:
    return [data for data in TABLE_1 if over_probe(data).low > 0]


def by_fold(measure: str, sets: Sequence[str] = (), longest: bool = False) -> pd.DataFrame:
    """A row for each fold of these sets, or of all that are trained, and a column for each model."""
    rows = runs.result("table_1", "runs")
    rows = rows[rows.n_epochs >= N_EPOCHS].sort_values("n_epochs")
    rows = rows.drop_duplicates(["data", "fold", "configuration"], keep="last" if longest else "first")
    rows = rows[rows.data.isin(sets or trained_sets())]
    return rows.pivot(index=["data", "fold"], columns="configuration", values=measure)


def ratio(measure: str, name: str, base: str = PLAIN, sets: Sequence[str] = (), longest: bool = False) -> Estimate:
    """The geometric mean over folds of one model's measure, as a multiple of another's."""
    values = np.log(by_fold(measure, sets, longest))
    return Estimate(*np.exp(Estimate.over(values[name] - values[base])))


def steady(judge: Callable[[bool], str]) -> str:
    """A verdict, provided that the longest runs give it too."""
    return judge(False) if judge(False) == judge(True) else INCONCLUSIVE


def _faster(longest: bool) -> str:
    plain, fixed = (ratio("mean_loss", LEARNABLE, base, longest=longest) for base in (PLAIN, FIXED))
    return verdict(plain.high < 1 and fixed.high < 1, fixed.high < 1, plain.low <= 1)


def claims() -> Iterator[Claim]:
    plain, fixed = (ratio("mean_loss", LEARNABLE, base).text(2) for base in (PLAIN, FIXED))
    says, ours = "The learnable layer speeds up training.", f"mean loss × {plain}; against the fixed layer × {fixed}"
    yield Claim("Prox 8", says, ours, steady(_faster), SETTING, "training-and-geometry", "summaries/prox-ratios.csv")


def summaries() -> dict[str, pd.DataFrame]:
    pairs = [(FIXED, PLAIN), (LEARNABLE, PLAIN), (LEARNABLE, FIXED)]
    two = ("Flowers", "15-Scene")
    geometry = [("compactness", ()), ("wasserstein", two), ("relative", two)]
    measures = [("mean_loss", ()), *geometry, *((f"sorted_{measure}", sets) for measure, sets in geometry)]
    measures += [("compactness", ("Mini-ImageNet",)), ("sorted_compactness", ("Mini-ImageNet",))]
    rows = [
        (measure, ", ".join(sets or trained_sets()), name, base, *ratio(measure, name, base, sets))
        for measure, sets in measures
        for name, base in pairs
    ]
    return {"prox-ratios": pd.DataFrame(rows, columns=["measure", "data", "model", "against", "ratio", "low", "high"])}


def _trials() -> str:
    rows = []
    for (data, *rates), part in runs.result("table_1", "trials").groupby(["data", "block_rate", "head_rate"]):
        cells = [f"{r.accuracy:.1f}, {r.loss:.2f}, {r.compactness:.2f}" for r in part.itertuples()]
        marked = [f"**{cell}**" if chosen else cell for cell, chosen in zip(cells, part.chosen, strict=True)]
        rows.append([data, *(f"{rate:g}" for rate in rates), *marked])
    return markdown(["data", "rate of the blocks", "of the head", *LABELS.values()], rows)


def facts() -> dict[str, object]:
    leads = [over_probe(data).value for data in TABLE_1]
    last_losses = by_fold("last_loss", list(TABLE_1)).groupby("data").mean()[CONFIGURATIONS]
    rows = [
        [data, number(tested(data, "frozen probe").accuracy, 1), over_probe(data).text(sign=True)]
        + [number(loss, 3) for loss in last_losses.loc[data]]
        for data in TABLE_1
    ]
    header = ["data", "frozen probe", "the trained ViT's lead", *(f"last loss, {name}" for name in LABELS.values())]
    sizes = [(data, *SETS[data][1:]) for data in TABLE_1]
    return {
        "probes": markdown(header, rows),
        "over_probe": f"{number(min(leads), 1)} to {number(max(leads), 1)}",
        "every_block_sizes": markdown(["data", "training images a class", "validation", "test, in each fold"], sizes),
        "trials": _trials(),
        "loss_plain": ratio("mean_loss", LEARNABLE).text(2),
        "loss_fixed": ratio("mean_loss", LEARNABLE, FIXED).text(2),
    }
