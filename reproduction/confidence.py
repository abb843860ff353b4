"""KME claim 12, and the confidence signal among Imagewoof's dogs, where seeds change the references alone."""

from collections.abc import Iterator
from functools import cache

import pandas as pd

from . import runs
from .claims import Claim, Estimate, markdown, number, spread, verdict

SEEDS = {seed: f"imagewoof-seed{seed}" for seed in range(3)}
KERNELS = ("cosine", "mixture")
WEAK = 0.5
DOGS, ANIMALS = "ViT-Base, dog breeds", "DeiT-Base, animals"


def _queries(seed: int = 0) -> pd.DataFrame:
    queries = runs.table(SEEDS[seed], "05", "held_out")
    return queries.assign(correct=queries["first"] == queries.truth)


def _backs(queries: pd.DataFrame) -> dict[str, pd.Series]:
    """Whether each rule backs the classifier's first choice."""
    votes = {f"{k}, Eq. 20": queries[f"{k}_votes"] > 0.5 for k in KERNELS}
    return votes | {f"{k}, Eq. 21": queries[f"{k}_margin"] > 0 for k in KERNELS}


def _common_share(curve: pd.DataFrame) -> float:
    between = curve["mean"].var(ddof=0)
    return between / (between + (curve.sd**2).mean())


@cache
def _margins() -> pd.DataFrame:
    """Among weak, right predictions that both kernels back, how often the cosine's margin is the smaller."""
    dogs = [_queries(seed).query(f"correct and gap < {WEAK}") for seed in SEEDS]
    animals = runs.result("deit", "margins").groupby("rival")
    sets = {DOGS: dogs[0], f"{DOGS}, second seed": dogs[1], f"{DOGS}, third seed": dogs[2]}
    sets[ANIMALS] = animals.get_group("any animal")
    sets["DeiT-Base, against the runner-up, mixture as coded"] = animals.get_group("the runner-up")
    rows = {}
    for name, weak in sets.items():
        backed = weak.query("cosine_margin > 0 and mixture_margin > 0")
        smaller = (backed.cosine_margin < backed.mixture_margin).sum()
        share = Estimate.share(smaller, len(backed))
        rows[name] = {"weak": len(weak), "backed": len(backed), "cosine_smaller": smaller}
        rows[name] |= {"percent": share.value, "ci_low": share.low, "ci_high": share.high}
        rows[name] |= {f"median_{kernel}": backed[f"{kernel}_margin"].median() for kernel in KERNELS}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("queries")


def _smaller(name: str) -> str:
    row = _margins().loc[name]
    return f"{Estimate(row.percent, row.ci_low, row.ci_high).text(0, unit='%')} of {row.backed:,.0f}"


def _among_dogs() -> str:
    return "{cosine_smaller:.0f} of {backed:.0f}".format(**_margins().loc[DOGS])


def claims() -> Iterator[Claim]:
    margins = _margins().loc[[DOGS, ANIMALS]]
    smaller = margins.ci_low > 50
    found = verdict(smaller.all(), smaller.any(), (margins.ci_high >= 50).all())
    says, ours = "The cosine's margin is the smaller.", f"in {_smaller(ANIMALS)} in DeiT; {_among_dogs()} in ViT-Base"
    yield Claim("KME 12", says, ours, found, "far: few references", "confidence", "summaries/kme-margins.csv")


def summaries() -> dict[str, pd.DataFrame]:
    return {"kme-margins": _margins().reset_index()}


def facts() -> dict[str, object]:
    """The page's other numbers."""
    by_seed = [_queries(seed) for seed in SEEDS]
    weak = [queries[queries.gap < WEAK] for queries in by_seed]
    right, wrong = (
        [rule for part in weak for rule in _backs(part[part.correct == side]).values()] for side in (True, False)
    )
    auroc = runs.stacked(SEEDS, "seed", "05", "auroc").groupby(["task", "reading", "signal"])
    auroc = auroc[["auroc", "low", "high"]].mean()
    tasks = {"errors": "margin", "unknown classes": "level", "corrupted images": "level"}
    signals = ["softmax", "cosine", "mixture", "mixture + residual", "nearest neighbours"]
    contest = [
        [f"{task}, by the {reading}", *(Estimate(*auroc.loc[task, reading, s]).text(2) for s in signals)]
        for task, reading in tasks.items()
    ]
    curves = runs.table(SEEDS[0], "05", "common_curve").groupby("kernel")
    added = runs.stacked(SEEDS, "seed", "05", "added_value").query("signal == 'logit gap + margins'")
    margins = [
        [name, f"{row.weak:,.0f}", _smaller(name), *(number(row[f"median_{kernel}"], 3) for kernel in KERNELS)]
        for name, row in _margins().iterrows()
    ]
    header = ["queries", "weak and right", "the cosine's is smaller in", "median, cosine", "median, mixture"]
    return {
        "margins": markdown(header, margins),
        **{
            f"dogs_{side}": f"{min(map(sum, rules))} to {max(map(sum, rules))} of the {len(rules[0])}"
            for side, rules in {"right": right, "wrong": wrong}.items()
        },
        "contest": markdown(["AUROC for spotting", *signals], contest),
        "errors": (~by_seed[0].correct).sum(),
        "dogs_leads": max(queries[f"{k}_leads"].sum() for queries in by_seed for k in KERNELS),
        "added": spread(added.gain, 3, sign=True),
        **{f"common_{kernel}": f"{_common_share(curve):.0%}" for kernel, curve in curves},
    }
