"""Prox claims 4 and 5: each layer's test features against the plain ViT's, on shuffled batches."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from . import proximal, runs
from .accuracy import FULL, TRAINED
from .claims import Claim, Estimate, clearly_positive, markdown, number, verdict
from .proximal import CONFIGURATIONS, LAYERS, LEARNABLE, PLAIN

FROZEN, TWO, ALL = SETTINGS = ["frozen", "two blocks trained", "every block trained, at 80 pixels"]
MEASURES = {
    "compactness": "variance between classes",
    "wasserstein": "Wasserstein distance",
    "relative": "relative to the spread",
}


def values(setting: str, data: str, measure: str) -> pd.DataFrame:
    """A row for each seed or fold, and a column for each model."""
    if setting == TWO:
        rows = runs.result("trained", "geometry").query("data == @data")
        return rows.pivot(index="fold", columns="configuration", values=measure)
    return proximal.by_seed(
        proximal.geometry(data) if setting == FROZEN else proximal.trained(data), "shuffled", measure
    )


def ratios(setting: str, data: str, measure: str) -> pd.DataFrame:
    table = values(setting, data, measure)
    return table[LAYERS].div(table[PLAIN], axis=0)


def _rises(setting: str, measure: str) -> bool:
    return all(ratios(setting, data, measure).sub(1).apply(clearly_positive).all() for data in FULL)


def _headline(measure: str) -> str:
    """The learnable layer's ratio with two blocks trained, over the folds of both sets."""
    logs = np.log(pd.concat([ratios(TWO, data, measure)[LEARNABLE] for data in FULL]))
    return "× " + Estimate(*np.exp(Estimate.around(logs.mean(), logs.sem(), len(logs) - 1))).text(2)


def claims() -> Iterator[Claim]:
    passes = [_rises(setting, "compactness") for setting in SETTINGS]
    found, ours = verdict(all(passes), any(passes)), f"share of variance between classes {_headline('compactness')}"
    yield Claim("Prox 4", "Classes get more compact.", ours, found, TRAINED, "geometry")

    in_order = all(values(TWO, data, "wasserstein").mean()[CONFIGURATIONS].is_monotonic_increasing for data in FULL)
    found = verdict(in_order, _rises(TWO, "relative") or _rises(FROZEN, "relative"))
    ours = f"{_headline('wasserstein')}; they grow only relative to the spread"
    yield Claim("Prox 5", "Wasserstein distances between classes grow.", ours, found, TRAINED, "geometry")


def facts() -> dict[str, object]:
    rows = [
        [
            setting * (data == FULL[0]),
            data,
            *(", ".join(map(number, ratios(setting, data, measure).mean())) for measure in MEASURES),
            number(max(ratios(setting, data, measure).std().max() for measure in MEASURES), 3),
        ]
        for setting, data in sorted(
            [*product(SETTINGS, FULL), (FROZEN, "Mini-ImageNet")], key=lambda key: SETTINGS.index(key[0])
        )
    ]
    return {"geometry": markdown(["backbone", "data", *MEASURES.values(), "largest s.d."], rows)}
