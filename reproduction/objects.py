"""KME claim 13: the distances between classes that are not animals."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from clsgeo import States

from . import runs
from .claims import Claim, verdict
from .studies import COSINE, GRIDS, PAPER, SHARED, Study

BASE, TINY = MODELS = "ViT-Base", "ViT-Tiny"


def classes() -> States:
    """The classes with their names and groups, and no images."""
    rows = runs.result("objects", "classes").set_index("class")
    groups = {name: list(part.index) for name, part in rows.groupby("group", sort=False)}
    coarse = {name: list(part.index) for name, part in rows.groupby("coarse_group") if name not in groups}
    arrays = dict.fromkeys(rows.index, np.empty((0, 1, 1)))
    return States(arrays, names=rows.name.to_dict(), groups=groups, coarse_groups=coarse)


@cache
def study(model: str) -> Study:
    about = classes()
    return Study(runs.result("objects", "cells").query("model == @model"), about.groups, about.coarse_groups, ["seed"])


def _tests() -> pd.DataFrame:
    """How many pairs pass the permutation test in the last layer."""
    tests = runs.result("objects", "tests")
    return (tests.p_adjusted <= 0.05).groupby([tests.model, tests.tuning]).agg(passing="sum", pairs="size")


def claims() -> Iterator[Claim]:
    base, separable = study(BASE), _tests().loc[BASE].eval("passing == pairs")
    mixture = separable[PAPER] and all(map(base.grows, GRIDS)) and any(map(base.finds_groups, GRIDS))
    untuned = any(separable[name] and base.grows(name) and base.finds_groups(name) for name in (COSINE, SHARED))
    says = "Claims 1 to 3 hold for other sets of classes."
    ours = f"growth {base.on_grids('growth')} among objects; {base.mean(COSINE, 'growth')} with the cosine"
    found, setting = verdict(mixture, untuned, True), "far: 25 images a class"
    yield Claim("KME 13", says, ours, found, setting, "other-classes", "summaries/kme-objects.csv")


def summaries() -> dict[str, pd.DataFrame]:
    both = pd.concat({model: study(model).summary() for model in MODELS}, names=["model"])
    return {"kme-objects": both.reset_index("model"), "kme-objects-tests": _tests().reset_index()}


def facts() -> dict[str, object]:
    tests = _tests()
    return {
        "objects_base": study(BASE).table(),
        "objects_rises": study(BASE).on_grids("rise", 1),
        "objects_tiny": study(TINY).table(),
        "objects_passing": f"{tests.passing.sum()} of the {tests.pairs.sum()}",
    }
