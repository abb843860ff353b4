"""KME claims 3 and 5: how each tuning of the kernel fares on disjoint halves of the animals."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from clsgeo import group_recovery

from . import runs
from .claims import Claim, Estimate, markdown, number, verdict

PAPER, AUTHOR, SHARED = "the paper's grid", "the author's grid", "one shared Gaussian"
VALUES = {"mmd2": "MMD²", "snr": "SNR"}
RECOVERS, LATE, HALF = 0.8, 7, ["split", "half"]
NEAR = "near: its model, 11 like classes at 84 pixels"


@cache
def cells() -> pd.DataFrame:
    return runs.result("tuned_kernel", "cells")


def growth(rows: pd.DataFrame) -> float:
    means = rows.groupby("layer").mmd2.mean()
    return means.corr(means.index.to_series(), method="spearman")


def growth_of(tuning: str) -> pd.Series:
    return cells().query("tuning == @tuning").groupby(HALF).apply(growth)


@cache
def recovery(value: str = "mmd2", coarse: bool = False) -> pd.DataFrame:
    about = runs.classes("animals-seed0", "04")
    groups = about.groups | about.coarse_groups if coarse else about.groups
    return group_recovery(cells().assign(mmd2=cells()[value]), groups, by=["tuning", *HALF, "layer"])


def late(tuning: str, value: str = "mmd2", coarse: bool = False) -> pd.Series:
    return recovery(value, coarse).query("tuning == @tuning and layer >= @LATE").groupby(HALF).auc.mean()


def estimate(values: pd.Series) -> Estimate:
    """The two halves of a split are independent, so half their difference is one draw of their mean's error."""
    errors = values.unstack().diff(axis=1)[1] / 2
    return Estimate.around(values.mean(), np.sqrt((errors**2).mean()), df=len(errors))


def text(values: pd.Series) -> str:
    """For measures that cannot exceed 1."""
    found = estimate(values)
    return found._replace(high=min(found.high, 1)).text(2)


def jumps(tuning: str, value: str = "mmd2") -> float:
    """The share of cells whose values on the two halves are not within a factor of two."""
    both = cells().query("tuning == @tuning").groupby(["split", "layer", "class_a", "class_b"])[value]
    return (both.max() > 2 * both.min()).mean()


def _first_layers(tuning: str) -> pd.Series:
    """On each half, the first layer that recovers the groups; 13 if none does."""
    rows = recovery().query("tuning == @tuning")
    return rows.layer.where(rows.auc >= RECOVERS, 13).groupby([rows.split, rows.half]).min()


def _recovers(tuning: str, value: str = "mmd2") -> bool:
    return all(late(tuning, value, coarse).mean() >= RECOVERS for coarse in (False, True))


def claims() -> Iterator[Claim]:
    grids = PAPER, AUTHOR
    best = max(grids, key=lambda grid: late(grid).mean())
    passes = any(map(_recovers, grids)), any(_recovers(grid, "snr") for grid in grids) or _recovers(SHARED)
    ours = f"AUC {text(late(best))}, on {best}"
    yield Claim("KME 3", "Related classes stay close.", ours, verdict(*passes), NEAR, "groups")

    cosine, mixture = _first_layers("cosine"), min(map(_first_layers, grids), key=pd.Series.mean)
    passes = cosine.min() >= 12, (mixture < cosine).all()
    says = "The mixture parts the groups early, and the cosine only at the end."
    ours = f"the cosine's AUC reaches {RECOVERS} at layer {cosine.min()} to {cosine.max()}"
    yield Claim("KME 5", says, ours, verdict(all(passes), any(passes)), NEAR, "groups")


def facts() -> dict[str, object]:
    rows = [
        [
            tuning,
            *(f"{jumps(tuning, value):.0%}" for value in VALUES),
            number(growth_of(tuning).mean()),
            *(text(late(tuning, value)) for value in VALUES),
            ", ".join(number(late(tuning, value, True).mean()) for value in VALUES),
        ]
        for tuning in cells().tuning.unique()
    ]
    header = ["tuning", "MMD² jumps", "SNR jumps", "growth", "late AUC by MMD²", "by SNR", "coarse groups, by each"]
    earlier = [f"{(_first_layers(grid) < _first_layers('cosine')).sum()} with {grid}" for grid in (PAPER, AUTHOR)]
    return {"halves": markdown(header, rows), "earlier": " and ".join(earlier)}
