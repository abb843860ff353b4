"""KME claims 6, 10 and 11: DeiT-Base beside ViT-Base, and what the distances and the scores cost."""

from collections.abc import Iterator
from functools import cache

import pandas as pd

from . import halves, runs, ties
from .claims import INCONCLUSIVE, Claim, markdown, number, verdict
from .studies import AUTHOR, COSINE, FINDS, GRIDS, GROWS, SHARED, SHORT, Study
from .ties import DEIT, VIT

SETTING, TABLE, COSTS = "fair", "summaries/kme-deit.csv", "tables/deit/costs.csv"


@cache
def study() -> Study:
    return Study(runs.result("deit", "cells"), halves.study().groups, halves.study().coarse_groups, ["seed"])


def shared_distances() -> pd.DataFrame:
    """Under the shared Gaussian, a row for each layer and pair and a column for each model, at 300 images a class."""
    cells = pd.concat([halves.study().cells.assign(model=VIT), study().cells.assign(model=DEIT)])
    shared = cells[cells.tuning == SHARED]
    return shared.pivot_table("mmd2", ["layer", "class_a", "class_b"], "model")[[VIT, DEIT]]


def side_by_side() -> pd.DataFrame:
    """By layer, each model's mean distance, and how alike they order the pairs."""
    by_layer = shared_distances().groupby("layer")
    agreement = by_layer.apply(lambda pairs: pairs[VIT].corr(pairs[DEIT], method="spearman"))
    return by_layer.mean().assign(rank_correlation=agreement)


def _best_growth() -> str:
    """With a third digit, since it lies near the criterion."""
    growth = max((study().of(grid, "growth") for grid in GRIDS), key=pd.Series.mean)
    return f"{growth.mean():.3f} ({growth.min():.2f} to {growth.max():.2f} over seeds)"


def _seconds() -> pd.Series:
    return runs.result("deit", "costs").set_index("work").seconds


def claims() -> Iterator[Claim]:
    where = SETTING, "another-backbone", TABLE
    grows = [study().grows(grid) for grid in GRIDS]
    some_seed = any(study().of(grid, "growth").max() >= GROWS for grid in GRIDS)
    ours, found = f"they do, but growth is {study().on_grids('growth', 3)}", verdict(all(grows), any(grows), some_seed)
    yield Claim("KME 6a", "They grow in DeiT too.", ours, found, *where)
    yield Claim(
        "KME 6b", "Related classes are closer in DeiT.", study().groups_text(), verdict(*study().groups_found()), *where
    )

    ours = f"the cosine's AUC reaches {FINDS} at layer {study().first_layers(COSINE)}"
    yield Claim("KME 6c", "The mixture is earlier in DeiT.", ours, study().mixture_is_earlier(), *where)

    ours, found = ties.leads_verdict(DEIT, 250)
    says = "Our extension: in DeiT the true class usually leads from layer 2 on."
    yield Claim("KME 6d", says, f"in a minority: {ours}", found, SETTING, "confidence", ties.LEADS)

    untimed = INCONCLUSIVE, "far: no GPU", "cost", COSTS
    ours = f"{_seconds()['a study of the tuned mixture']:.0f} s of one core"
    yield Claim("KME 10", "A study takes an hour on a GPU.", ours, *untimed)
    ours = f"{_seconds()['one query, as coded']:.1f} s of one core"
    yield Claim("KME 11", "A query takes 30 to 60 s.", ours, *untimed)


def summaries() -> dict[str, pd.DataFrame]:
    return {"kme-deit": study().summary(), "backbones": side_by_side().reset_index()}


def facts() -> dict[str, object]:
    agreement, copies = side_by_side().rank_correlation, runs.result("deit", "copies")
    return {
        "deit": study().table(),
        **{f"deit_auc_{name}": study().mean(tuning, "late_auc_mmd2") for name, tuning in SHORT.items()},
        "deit_best_growth": _best_growth(),
        "deit_rises": study().on_grids("rise", 1),
        "deit_agreement_early": number(agreement.loc[:10].min()),
        "deit_agreement_last": number(agreement.loc[11:].max()),
        "deit_earlier": (study().of(AUTHOR, "first_layer") < study().of(COSINE, "first_layer")).sum(),
        "n_copies": len(copies),
        "costs": markdown(["work", "seconds"], ([work, f"{time:.3g}"] for work, time in _seconds().items())),
    }
