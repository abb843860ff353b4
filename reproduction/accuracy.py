"""Prox claims 1 to 3, and the search for a gain on shuffled batches. Intervals are paired over test images."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from . import proximal, runs
from .claims import INCONCLUSIVE, Claim, Estimate, markdown, number, spread, verdict
from .proximal import CONFIGURATIONS, LAYERS, LEARNABLE, PLAIN, TABLE_1

FULL = ["Flowers", "15-Scene"]
TRAINED = "fair: its data at 224 pixels; two blocks trained for one pass"


def row(table: pd.DataFrame, **values: object) -> pd.Series:
    """The one row that has these values."""
    [(_, found)] = table[table[list(values)].eq(pd.Series(values)).all(axis=1)].iterrows()
    return found


def gain(found: pd.Series, level: float = 0.95) -> Estimate:
    return Estimate.around(found.gain, found.error, level=level)


def trained(data: str, name: str, order: str = "shuffled", table: str = "gains") -> pd.Series:
    return row(runs.result("trained", table), data=data, configuration=name, order=order)


def frozen(data: str, name: str, order: str = "shuffled") -> pd.Series:
    where: dict[str, Any] = {"tuned_for": order, "sortedness": int(order == "sorted")}
    return row(runs.result("frozen", "gains"), data=data, configuration=name, **where)


def last_rise(data: str) -> float:
    """The rise of the models' mean validation accuracy over the last quarter of the steps, in points."""
    rows = runs.result("trained", "curves").query("data == @data").dropna()
    return 100 * rows.groupby("step").validation_accuracy.mean().diff().iloc[-1]


def claims() -> Iterator[Claim]:
    for data, (plain, *others) in TABLE_1.items():
        says = f"On {data} the learnable layer gains {others[1] - plain:.1f} points."
        if data not in FULL:
            ours = spread(proximal.gains(proximal.frozen(data), "shuffled")[LEARNABLE], sign=True)
            yield Claim("Prox 1", says, ours, INCONCLUSIVE, "far: a small sample, frozen", "smaller-runs")
            continue
        gains, halves = [gain(trained(data, name)) for name in LAYERS], [(value - plain) / 2 for value in others]
        found = verdict(
            all(g.low > 0 and g.value >= half for g, half in zip(gains, halves, strict=True)),
            any(g.low > 0 for g in gains),
            last_rise(data) >= 0.5 or any(g.high >= half for g, half in zip(gains, halves, strict=True)),
        )
        yield Claim("Prox 1", says, gains[1].text(sign=True), found, TRAINED, "accuracy")

    leads = [gain(trained(data, LEARNABLE, table="leads")) for data in FULL]
    lowest = min(lead.low for lead in leads)
    found = verdict(lowest > 0, lowest > -0.5, all(lead.high >= 0 for lead in leads))
    says, ours = "It matches or beats the fixed layer with half the steps.", min(leads).text(sign=True)
    yield Claim("Prox 2", says, f"{ours} against it, on the worse set", found, TRAINED, "accuracy")
    says = "Gains are larger at high resolution."
    yield Claim("Prox 3", says, "no gains to compare", INCONCLUSIVE, "far: CIFAR-10 only frozen", "smaller-runs")


def _table(lookup: Any) -> str:
    rows = [
        [
            data * (name == PLAIN),
            name,
            number(lookup(data, name).accuracy, 1),
            *("" if name == PLAIN else gain(lookup(data, name, o)).text(sign=True) for o in ("shuffled", "sorted")),
            "" if name == PLAIN else number(lookup(data, name).fold_sd, 1),
            paper,
        ]
        for data in FULL
        for name, paper in zip(CONFIGURATIONS, TABLE_1[data], strict=True)
    ]
    header = ["data", "model", "accuracy, shuffled", "gain, shuffled", "gain, sorted", "s.d. of the first over folds"]
    return markdown([*header, "the paper's accuracy"], rows)


def found_gains() -> pd.DataFrame:
    """The search's rows, with whether each gain is clear once the level is shared among a method's conditions."""
    rows = runs.result("search", "gains")
    level = 1 - 0.05 / (rows.method == PLAIN).sum()
    return rows.assign(clear=[gain(found, level).low > 0 for _, found in rows.iterrows()])


def _search() -> str:
    def cell(found: pd.Series) -> str:
        text = gain(found).text(sign=True)
        return number(found.accuracy, 1) if found.method == PLAIN else f"**{text}**" if found.clear else text

    conditions = found_gains().groupby(["data", "labels", "noise", "batch_size"], sort=False)
    rows = [
        [data, labels, f"{noise:.0%}", size, *part.apply(cell, axis=1)]
        for (data, labels, noise, size), part in conditions
    ]
    return markdown(["data", "labels a class", "wrong", "batch", *found_gains().method.unique()], rows)


def facts() -> dict[str, object]:
    chosen = runs.result("frozen", "settings").query("configuration != @PLAIN")
    shuffled = chosen[chosen.tuned_for == "shuffled"]
    noisy = {"data": "Flowers", "labels": 10, "noise": 0.3, "batch_size": 64, "method": "the layer"}
    return {
        "table_frozen": _table(frozen),
        "table_trained": _table(trained),
        "search": _search(),
        "noisy_spread": number(row(found_gains(), **noisy).fold_sd, 1),
        "from_identity": f"{(shuffled.start == 'identity').sum()} of {len(shuffled)}",
        "last_rise": " and ".join(f"{number(last_rise(data), 1, True)} on {data}" for data in FULL),
        "n_tested": " and ".join(f"{trained(data, PLAIN).n:,}" for data in FULL),
    }
