"""The confidence signal among Imagewoof's dogs. Seeds change the references, and not the queries."""

import pandas as pd

from . import runs
from .claims import Estimate, markdown, number, spread

SEEDS = {seed: f"imagewoof-seed{seed}" for seed in range(3)}
KERNELS = ("cosine", "mixture")
WEAK = 0.5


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
    sets = runs.stacked(SEEDS, "seed", "05", "conformal").query("calibrated_on == 'held-out images'")
    return {
        **{
            f"dogs_{side}": f"{min(map(sum, rules))} to {max(map(sum, rules))} of the {len(rules[0])}"
            for side, rules in {"right": right, "wrong": wrong}.items()
        },
        "contest": markdown(["AUROC for spotting", *signals], contest),
        "errors": (~by_seed[0].correct).sum(),
        "dogs_leads": max(queries[f"{k}_leads"].sum() for queries in by_seed for k in KERNELS),
        "added": spread(added.gain, 3, sign=True),
        "coverage": spread(sets.coverage, 2),
        "set_size": number(sets.set_size.mean(), 1),
        **{f"common_{kernel}": f"{_common_share(curve):.0%}" for kernel, curve in curves},
    }
