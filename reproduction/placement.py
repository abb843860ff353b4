"""Prox claims 6 and 7: Table 2, on where the layer goes. Intervals are paired over test images."""

from collections.abc import Iterator

import pandas as pd

from . import runs
from .claims import Claim, Estimate, gain, markdown, number, row, verdict
from .experiments._every_block import N_EPOCHS, SHORT_EPOCHS
from .prox_paper import LEARNABLE, PLAIN, SETS_OF_PLACES, SINGLE_PLACES, TABLE_2
from .training import SETTING, by_fold, steady, tested, trained_sets

DATA, TABLE = "Mini-ImageNet", "summaries/prox-placement.csv"


def placed(after: str, order: str = "shuffled", against: str = "none", n_epochs: int = N_EPOCHS) -> Estimate:
    return gain(row(runs.result("table_2", "gains"), n_epochs=n_epochs, after=after, against=against, order=order))


def _last_loss(n_epochs: int = N_EPOCHS) -> pd.Series:
    return runs.result("table_2", "losses").query("n_epochs == @n_epochs").groupby("after").last_loss.mean()


def _last_is_best(longest: bool) -> str:
    last, is_trained = gain(tested(DATA, LEARNABLE, longest=longest)), DATA in trained_sets()  # on all three folds
    gains, is_best = is_trained and last.low > 0, placed("12") == max(map(placed, SINGLE_PLACES))
    return verdict(gains and is_best, gains, not is_trained or last.high >= (TABLE_2["12"] - TABLE_2["none"]) / 2)


def _last_gain(order: str = "shuffled", longest: bool = False) -> str:
    return gain(tested(DATA, LEARNABLE, order, longest)).text(sign=True)


def claims() -> Iterator[Claim]:
    says = "The last block is the best place, 2.4 points above none."
    ours = f"{_last_gain()}; with the longest runs {_last_gain(longest=True)}"
    yield Claim("Prox 6", says, ours, sixth := steady(_last_is_best), SETTING, "placement", "summaries/prox-gains.csv")

    leads, loss = [placed(name, against="12") for name in SETS_OF_PLACES], _last_loss()
    worst = loss[list(SETS_OF_PLACES)].max() / loss["12"]
    is_even = DATA in trained_sets() and worst <= 2
    behind = is_even and all(lead.high < 1 for lead in leads)
    found = verdict(behind and sixth == "reproduced", behind, not is_even or all(lead.low <= 0 for lead in leads))
    ours = f"at best {max(leads).text(sign=True)} against block 12, with up to {worst:.1f} times its training loss"
    yield Claim("Prox 7", "More places do not beat it.", ours, found, SETTING, "placement", TABLE)


def summaries() -> dict[str, pd.DataFrame]:
    rows = runs.result("table_2", "gains")
    intervals = pd.DataFrame([gain(found) for _, found in rows.iterrows()]).rename(columns={"value": "gain"})
    return {"prox-placement": rows[["n_epochs", "after", "against", "order", "n", "accuracy"]].join(intervals)}


def _table(n_epochs: int) -> str:
    rows = []
    for after, accuracy in list(TABLE_2.items())[1:]:
        ours = [placed(after, order, n_epochs=n_epochs).text(sign=True) for order in ("shuffled", "sorted")]
        rows.append([after, *ours, number(accuracy - TABLE_2["none"], 1, True), number(_last_loss(n_epochs)[after], 3)])
    return markdown(["layers after blocks", "gain, shuffled", "gain, sorted", "the paper's gain", "last loss"], rows)


def facts() -> dict[str, object]:
    folds = by_fold("shuffled", [DATA])
    return {
        "placed_over_folds": Estimate.over(folds[LEARNABLE] - folds[PLAIN]).text(sign=True),
        "table_2": _table(N_EPOCHS),
        "placed_longest": _last_gain(longest=True),
        "table_2_short": _table(SHORT_EPOCHS),
        **{f"placed_{order}": _last_gain(order) for order in ("shuffled", "sorted")},
    }
