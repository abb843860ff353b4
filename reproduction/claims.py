"""A row of the table of verdicts, and the statistics and wording that all rows share."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd
from scipy import stats

NOT_TESTABLE, INCONCLUSIVE = "not testable here", "inconclusive"


class Claim(NamedTuple):
    name: str
    paper: str
    ours: str
    verdict: str
    section: str


def verdict(reproduced: object, in_part: object) -> str:
    return "reproduced" if reproduced else "in part" if in_part else "not reproduced"


def exact_interval(hits: pd.Series) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval for a share."""
    return tuple(stats.binomtest(int(hits.sum()), len(hits)).proportion_ci()) if len(hits) else (0, 1)


def count(hits: pd.Series) -> str:
    low, high = exact_interval(hits)
    return f"{hits.sum()}/{len(hits)} ({100 * low:.0f}–{high:.0%})"


def clearly_positive(differences: pd.Series) -> bool:
    """Whether the 95% t interval over seeds lies above zero."""
    return bool(differences.mean() > stats.t.ppf(0.975, len(differences) - 1) * differences.sem() + 1e-9)


def number(value: float, digits: int = 2, sign: bool = False) -> str:
    rounded = round(value, digits) + 0.0  # no negative zero
    return f"{rounded:{'+' if sign and rounded else ''}.{digits}f}".replace("-", "−")


def spread(values: pd.Series, digits: int = 1, sign: bool = False) -> str:
    """The mean and standard deviation over seeds."""
    mean = number(values.mean(), digits, sign)
    return f"{mean} ± {number(values.std(), digits)}" if len(values) > 1 else mean


def markdown(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])
