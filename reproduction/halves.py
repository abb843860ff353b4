"""KME claims 3 and 5: how each tuning of the kernel fares on disjoint halves of the animals."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from . import runs
from .claims import Claim, Estimate, markdown, verdict
from .studies import AUTHOR, COSINE, FINDS, GRIDS, SHORT, Study

VALUES = {"mmd2": "MMD²", "snr": "SNR"}
SETTING, TABLE = "fair", "summaries/kme-halves.csv"


@cache
def study() -> Study:
    about = runs.classes("animals-seed0", "04")
    return Study(runs.result("tuned_kernel", "cells"), about.groups, about.coarse_groups, ["split", "half"])


def estimate(values: pd.Series) -> Estimate:
    """The two halves of a split are independent, so half their difference is one draw of their mean's error."""
    errors = values.unstack().diff(axis=1)[1] / 2
    return Estimate.around(values.mean(), np.sqrt((errors**2).mean()), df=len(errors))


def _capped(tuning: str, measure: str) -> Estimate:
    """For measures that cannot exceed 1."""
    found = estimate(study().of(tuning, measure))
    return found._replace(high=min(found.high, 1))


def text(tuning: str, measure: str) -> str:
    return _capped(tuning, measure).text(2)


def jumps(tuning: str, value: str = "mmd2") -> float:
    """The share of cells whose values on the two halves are not within a factor of two."""
    both = study().cells.query("tuning == @tuning").groupby(["split", "layer", "class_a", "class_b"])[value]
    return (both.max() > 2 * both.min()).mean()


def claims() -> Iterator[Claim]:
    ours, found = study().groups_text(), verdict(*study().groups_found())
    yield Claim("KME 3", "Related classes are closer.", ours, found, SETTING, "the-tuned-kernel", TABLE)

    says = "The mixture parts the groups early, the cosine only at the end."
    ours = f"the cosine's AUC reaches {FINDS} at layer {study().first_layers(COSINE)}"
    yield Claim("KME 5", says, ours, study().mixture_is_earlier(), SETTING, "the-tuned-kernel", TABLE)


def summaries() -> dict[str, pd.DataFrame]:
    summary = study().summary()
    for row in summary.query("measure not in ['first_layer', 'rise']").itertuples():
        summary.loc[row.Index, ["ci_low", "ci_high"]] = _capped(row.tuning, row.measure)[1:]
    return {"kme-halves": summary}


def facts() -> dict[str, object]:
    rows = [
        [
            tuning,
            *(f"{jumps(tuning, value):.0%}" for value in VALUES),
            *(text(tuning, measure) for measure in ("growth", "late_auc_mmd2", "late_auc_snr")),
            ", ".join(study().mean(tuning, f"late_coarse_auc_{value}") for value in VALUES),
        ]
        for tuning in study().cells.tuning.unique()
    ]
    header = ["tuning", "MMD² jumps", "SNR jumps", "growth", "late AUC by MMD²", "by SNR", "coarse groups, by each"]
    cosine = study().of(COSINE, "first_layer")
    earlier = [f"{(study().of(grid, 'first_layer') < cosine).sum()} with {grid}" for grid in GRIDS]
    return {
        "halves": markdown(header, rows),
        "earlier": " and ".join(earlier),
        "n_earlier": max((study().of(grid, "first_layer") < cosine).sum() for grid in GRIDS),
        "rises": study().on_grids("rise", 1),
        "growth_author_interval": text(AUTHOR, "growth"),
        "cosine_first": study().first_layers(COSINE),
        **{f"jumps_{name}": f"{jumps(SHORT[name]):.0%}" for name in ("paper", "author", "shared")},
        **{f"growth_{name}": study().mean(tuning, "growth") for name, tuning in SHORT.items()},
        **{f"auc_{name}": study().mean(tuning, "late_auc_mmd2") for name, tuning in SHORT.items()},
        **{f"snr_auc_{name}": study().mean(tuning, "late_auc_snr") for name, tuning in SHORT.items()},
    }
