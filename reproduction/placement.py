"""Prox claims 6 and 7: where the layer goes. Intervals are paired over test images."""

from collections.abc import Iterator

import pandas as pd

from . import runs
from .accuracy import gain, row
from .claims import Claim, number, verdict

TABLE_2 = {  # as printed in the paper
    **{"none": 95.7, "2": 95.1, "4": 95.5, "6": 95.5, "8": 96.1, "10": 96.8, "12": 98.1},
    **{"1 6 12": 97.6, "1 2 6 7 12": 97.6, "1 2 6 7 9 10 12": 97.7, "all": 97.9},
}
SETS = list(TABLE_2)[7:]


def result(table: str, after: str, against: str = "none", order: str = "shuffled") -> pd.Series:
    return row(runs.result("placement", table), after=after, against=against, order=order)


def claims() -> Iterator[Claim]:
    last, tenth = gain(result("trained", "12")), gain(result("trained", "10", "12"))
    far = abs(result("trained", "none").accuracy - TABLE_2["none"]) > 3
    found = verdict(
        not far and last.low > 0 > tenth.high, False, far or last.high >= (TABLE_2["12"] - TABLE_2["none"]) / 2
    )
    says = "The last block is the best place, 2.4 points above none."
    setting = "fair: 20 classes; two blocks trained for 8 steps"
    yield Claim("Prox 6", says, last.text(sign=True), found, setting, "placement")

    leads = [gain(result("frozen", name, "12")) for name in SETS]
    found = verdict(False, all(lead.high < 1 for lead in leads), all(lead.low <= 0 for lead in leads))
    ours = f"the best set: {max(leads).text(sign=True)}"
    yield Claim("Prox 7", "More places do not beat it.", ours, found, "far: 20 classes, frozen", "placement")


def facts() -> dict[str, object]:
    return {
        "placed": " and ".join(f"{number(result(name, 'none').accuracy, 1)}% {name}" for name in ("frozen", "trained")),
    }
