"""Prox claims 1 to 3: Table 1, with every block trained."""

from collections.abc import Iterator
from itertools import product
from math import hypot
from statistics import mean

import pandas as pd

from .claims import INCONCLUSIVE, Claim, Estimate, gain, markdown, number, spread, verdict
from .prox_paper import CONFIGURATIONS, FIXED, LABELS, LAYERS, LEARNABLE, PLAIN, SHORT, TABLE_1, papers_gain
from .training import SETTING, by_fold, steady, tested, trained_sets

ORDERS = ["shuffled", "single", "sorted"]
WHERE = SETTING, "accuracy", "summaries/prox-gains.csv"


def overall(name: str, order: str = "shuffled", base: str = PLAIN, longest: bool = False) -> Estimate:
    """One model's lead over another in points, over the folds of all trained sets."""
    accuracy = by_fold(order, longest=longest)
    return Estimate.over(accuracy[name] - accuracy[base])


def _over_sets(name: str) -> Estimate:
    """The same on shuffled batches, with the cautious interval that counts each set only once."""
    accuracy = by_fold("shuffled").groupby("data").mean()
    return Estimate.over(accuracy[name] - accuracy[PLAIN])


def _half_of_the_papers(name: str) -> float:
    return mean(papers_gain(data, name) for data in trained_sets()) / 2


def _bars() -> str:
    return " and ".join(number(_half_of_the_papers(name)) for name in LAYERS)


def _gains(longest: bool) -> str:
    sets = trained_sets()
    rows = [tested(data, name, longest=longest) for data, name in product(sets, LAYERS)]
    means = {name: overall(name, longest=longest) for name in LAYERS}
    somewhere = [*(gain(found, 1 - 0.05 / 8) for found in rows), *means.values()]
    in_reach = any(means[name].high >= _half_of_the_papers(name) for name in LAYERS)
    return verdict(all(gain(found).low > 0 for found in rows), any(found.low > 0 for found in somewhere), in_reach)


def _any_gain(longest: bool) -> bool:
    return _gains(longest) in ("reproduced", "in part")


def _matches(longest: bool) -> str:
    lead = overall(LEARNABLE, base=FIXED, longest=longest)
    return verdict(_any_gain(longest) and lead.low > -0.5, lead.low > -0.5, lead.high >= 0)


def _resolution(longest: bool) -> str:
    if not _any_gain(longest):
        return INCONCLUSIVE
    rows = {data: tested(data, LEARNABLE, longest=longest) for data in TABLE_1}
    cifar = rows.pop("CIFAR-10")
    larger = [Estimate.around(own.gain - cifar.gain, hypot(own.error, cifar.error)).low > 0 for own in rows.values()]
    return verdict(all(larger), any(larger))


def claims() -> Iterator[Claim]:
    ours = ", ".join(f"{SHORT[name]} {overall(name).text(sign=True)}" for name in LAYERS)
    ours += f"; our bars are {_bars()}"
    yield Claim("Prox 1", "The layers gain 0.4 to 2.4 points.", ours, steady(_gains), *WHERE)
    says = "The learnable layer matches the fixed one with half the steps."
    ours = f"its lead is {overall(LEARNABLE, base=FIXED).text(2, sign=True)}"
    yield Claim("Prox 2", says, ours, steady(_matches), *WHERE)
    ours = "see each set's gain" if _any_gain(False) else "no gains to compare"
    yield Claim("Prox 3", "Gains are larger at high resolution.", ours, steady(_resolution), *WHERE)


def summaries() -> dict[str, pd.DataFrame]:
    pairs = [(FIXED, PLAIN), (LEARNABLE, PLAIN), (LEARNABLE, FIXED)]
    rows = [("all trained", *pair, order, *overall(pair[0], order, pair[1])) for pair, order in product(pairs, ORDERS)]
    for name, base in pairs:
        rows.append(("all trained, longest runs", name, base, "shuffled", *overall(name, base=base, longest=True)))
    rows += [("all trained, each set once", name, PLAIN, "shuffled", *_over_sets(name)) for name in LAYERS]
    for data, name, order in product(TABLE_1, LAYERS, ORDERS):
        rows.append((data, name, PLAIN, order, *gain(tested(data, name, order))))
    return {"prox-gains": pd.DataFrame(rows, columns=["data", "model", "against", "order", "gain", "low", "high"])}


def _table() -> str:
    rows = []
    for data, name in product(TABLE_1, LAYERS):
        plain = [data, number(tested(data, PLAIN).accuracy, 1)] if name == FIXED else ["", ""]
        shuffled, in_order = tested(data, name), tested(data, name, "sorted")
        gains = gain(shuffled).text(sign=True), number(shuffled.fold_sd, 1), gain(in_order).text(sign=True)
        rows.append([*plain, SHORT[name], *gains, number(papers_gain(data, name), 1, True)])
    header = ["gain, shuffled", "its s.d. over folds", "gain, sorted", "the paper's gain"]
    return markdown(["data", "plain ViT, %", "layer", *header], rows)


def facts() -> dict[str, object]:
    folds = [
        [data * (name == PLAIN), LABELS[name], *(spread(by_fold(order, [data])[name]) for order in ORDERS)]
        for data, name in product(TABLE_1, CONFIGURATIONS)
    ]
    sorted_gains = [tested(data, name, "sorted").gain for data, name in product(TABLE_1, LAYERS)]
    means = {f"{order}_{SHORT[name]}": overall(name, order) for name, order in product(LAYERS, ORDERS)}
    means |= {f"longest_{SHORT[name]}": overall(name, longest=True) for name in LAYERS}
    means |= {f"over_sets_{SHORT[name]}": _over_sets(name) for name in LAYERS}
    return {
        "table_1": _table(),
        "table_1_folds": markdown(["data", "model", *ORDERS], folds),
        "bars": _bars(),
        "sorted_lead": overall(LEARNABLE, "sorted", FIXED).text(sign=True),
        "bound_fixed": number(overall(FIXED).high),
        "bound_longest": number(overall(FIXED, longest=True).high),
        "sorted_gains": f"{min(sorted_gains):.0f} to {max(sorted_gains):.0f}",
        **{key: estimate.text(sign=True) for key, estimate in means.items()},
    }
