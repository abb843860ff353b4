"""KME claims 7 to 9: the confidence signal on Imagewoof. Seeds change the references, and not the queries."""

from collections.abc import Iterator

import pandas as pd

from . import runs
from .claims import INCONCLUSIVE, NOT_TESTABLE, Claim, count, exact_interval, markdown, number, spread, verdict

SEEDS = {seed: f"imagewoof-seed{seed}" for seed in range(3)}
KERNELS = ("cosine", "mixture")
WEAK, TIE, FEWEST_TIES = 0.5, 0.02, 30


def _queries(seed: int = 0) -> pd.DataFrame:
    queries = runs.table(SEEDS[seed], "05", "held_out")
    return queries.assign(correct=queries["first"] == queries.truth)


def _backs(queries: pd.DataFrame) -> dict[str, pd.Series]:
    """Whether each rule backs the classifier's first choice."""
    votes = {f"{k}, Eq. 20": queries[f"{k}_votes"] > 0.5 for k in KERNELS}
    return votes | {f"{k}, Eq. 21": queries[f"{k}_margin"] > 0 for k in KERNELS}


def _over_half(hits: pd.Series) -> bool:
    return exact_interval(hits)[0] > 0.5


def claims() -> Iterator[Claim]:
    queries = _queries()
    backs = _backs(queries[queries.correct & (queries.gap < WEAK)])
    passes, ranked = [*map(_over_half, backs.values())], sorted(backs.values(), key=sum)
    yield Claim(
        "KME 7",
        "Eq. 20 and 21 support weak, correct predictions.",
        f"the four rules back from {count(ranked[0])} to {count(ranked[-1])}",
        verdict(all(passes), True) if any(passes) else INCONCLUSIVE,
        "confidence",
    )

    ties = queries[(queries.gap < TIE) & (queries.correct | (queries.second == queries.truth))]
    breaks = any(_over_half(rule == ties.correct) for rule in _backs(ties).values())
    yield Claim(
        "KME 8",
        "They do not reliably break ties under 2%.",
        f"{len(ties)} of {len(queries)} queries are such a tie with the true class in it",
        NOT_TESTABLE if len(ties) < FEWEST_TIES else verdict(not breaks, False),
        "confidence",
    )

    yield Claim(
        "KME 9",
        "The true class leads from layer 2 on (one image).",
        "; ".join(f"{k}: {count(queries[f'{k}_leads'])}" for k in KERNELS) + ", among ten dog breeds",
        INCONCLUSIVE,
        "confidence",
    )


def _common_share(curve: pd.DataFrame) -> float:
    between = curve["mean"].var(ddof=0)
    return between / (between + (curve.sd**2).mean())


def facts() -> dict[str, object]:
    """The page's other numbers."""
    by_seed = [_queries(seed) for seed in SEEDS]
    weak = [queries[queries.gap < WEAK] for queries in by_seed]
    right, wrong = ([_backs(part[part.correct == side]) for part in weak] for side in (True, False))
    support = [
        [
            rule,
            *(f"{count(side[0][rule])}; {', '.join(str(s[rule].sum()) for s in side[1:])}" for side in (right, wrong)),
        ]
        for rule in right[0]
    ]
    auroc = runs.stacked(SEEDS, "seed", "05", "auroc").groupby(["task", "reading", "signal"]).auroc
    tasks = {"errors": "margin", "unknown classes": "level", "corrupted images": "level"}
    signals = ["softmax", "cosine", "mixture", "mixture + residual", "nearest neighbours"]
    contest = [
        [f"{task}, by the {reading}", *(spread(auroc.get_group((task, reading, s)), 2) for s in signals)]
        for task, reading in tasks.items()
    ]
    curves = runs.table(SEEDS[0], "05", "common_curve").groupby("kernel")
    added = runs.stacked(SEEDS, "seed", "05", "added_value").query("signal == 'logit gap + margins'")
    sets = runs.stacked(SEEDS, "seed", "05", "conformal").query("calibrated_on == 'held-out images'")
    return {
        "support": markdown(["rule", "backs a weak, right choice", "backs a weak, wrong choice"], support),
        "contest": markdown(["AUROC for spotting", *signals], contest),
        "errors": (~by_seed[0].correct).sum(),
        "leads": "; ".join(f"{k} " + ", ".join(str(q[f"{k}_leads"].sum()) for q in by_seed) for k in KERNELS),
        "added": spread(added.gain, 3, sign=True),
        "coverage": spread(sets.coverage, 2),
        "set_size": number(sets.set_size.mean(), 1),
        **{f"common_{kernel}": f"{_common_share(curve):.0%}" for kernel, curve in curves},
    }
