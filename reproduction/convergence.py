"""What twice the epochs change, in the runs with every block trained."""

import pandas as pd

from . import runs
from .claims import Estimate, gain, markdown, number, row
from .prox_paper import CONFIGURATIONS, LABELS, LAYERS, PLAIN, SHORT, TABLE_1


def doublings() -> pd.DataFrame:
    """What each doubling changes on shuffled batches. Its interval shares the 5% level among the three models."""
    rows = runs.result("table_1", "doublings").query("order == 'shuffled'").reset_index(drop=True)
    changes = pd.DataFrame([gain(found, 1 - 0.05 / len(CONFIGURATIONS)) for _, found in rows.iterrows()])
    about = rows[["data", "n_epochs", "configuration", "n", "accuracy"]]
    return about.join(changes).assign(clear=(changes.low > 0) | (changes.high < 0))


def last_doublings() -> pd.DataFrame:
    rows = doublings()
    return rows[rows.n_epochs == rows.groupby("data").n_epochs.transform("max")]


def summaries() -> dict[str, pd.DataFrame]:
    return {"prox-doublings": doublings().rename(columns={"value": "change"})}


def _change(found: pd.Series) -> str:
    text = Estimate(found.value, found.low, found.high).text(sign=True)
    return f"**{text}**" if found.clear else text


def _changes() -> str:
    rows = [
        [data, f"{n_epochs // 2} to {n_epochs}", f"{part.n.max():,}"]
        + [_change(row(part, configuration=name)) for name in CONFIGURATIONS]
        for data in TABLE_1
        for n_epochs, part in doublings().query("data == @data").groupby("n_epochs")
    ]
    return markdown(["data", "epochs", "test images", *LABELS.values()], rows)


def _gains() -> str:
    rows = []
    for data in TABLE_1:
        for n_epochs, part in runs.result("table_1", "gains").query("data == @data").groupby("n_epochs"):
            plain = row(part, configuration=PLAIN, order="shuffled")
            layers = [row(part, configuration=name, order=order) for order in ("shuffled", "sorted") for name in LAYERS]
            gains = [gain(found).text(sign=True) for found in layers]
            rows.append([data, n_epochs, f"{plain.n:,}", number(plain.accuracy, 1), *gains])
    header = [f"{SHORT[name]}, {order}" for order in ("shuffled", "sorted") for name in LAYERS]
    return markdown(["data", "epochs", "test images", "plain ViT, %", *header], rows)


def facts() -> dict[str, object]:
    last, rows = last_doublings(), runs.result("table_1", "runs")
    n_folds = rows[rows.n_epochs == rows.n_epochs.max()].groupby("data").fold.nunique()
    return {
        "long_folds": " and ".join(f"{n} folds of {data}" for data, n in n_folds.items()),
        "doublings": _changes(),
        "gains_by_length": _gains(),
        "last_changes": f"{number(last.value.min(), 1, True)} to {number(last.value.max(), 1, True)}",
        "last_reach": number((last.high - last.value).max(), 1),
        "n_clear_changes": f"{last.clear.sum() or 'none'} of the {len(last)}",
    }
