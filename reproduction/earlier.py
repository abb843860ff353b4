"""The appendix's Prox runs with ViT-Base: frozen and tuned, the search, and those that trained too little to decide."""

import json
from itertools import product
from pathlib import Path

import pandas as pd

from . import runs
from .claims import gain, markdown, number, row, spread
from .prox_paper import CONFIGURATIONS, LABELS, LAYERS, PLAIN

SAMPLES = {"Flowers": "flowers", "15-Scene": "scene15", "Mini-ImageNet": "mini-imagenet", "CIFAR-10": "cifar10"}
FULL, ORDERS = ["Flowers", "15-Scene"], ["shuffled", "sorted", "single"]
MEASURES = ["compactness", "wasserstein", "relative"]
SUPERSEDED = Path(__file__).parent / "superseded"


def superseded(name: str) -> pd.DataFrame:
    return pd.read_csv(SUPERSEDED / f"{name}.csv")


def _by_seed(rows: pd.DataFrame, order: str, value: str = "accuracy") -> pd.DataFrame:
    return rows[rows.order == order].pivot(index="seed", columns="configuration", values=value)


def _at_80_pixels(data: str) -> pd.DataFrame:
    return superseded(f"{SAMPLES[data]}-80px/08/end_to_end").query("backbone == 'end to end'")


def _paired(gains: pd.DataFrame) -> str:
    rows = []
    for data, name in product(FULL, CONFIGURATIONS):
        shuffled, in_order = (row(gains, data=data, configuration=name, order=order) for order in ORDERS[:2])
        cells = [gain(shuffled).text(sign=True), number(shuffled.fold_sd, 1), gain(in_order).text(sign=True)]
        first = [data * (name == PLAIN), LABELS[name], number(shuffled.accuracy, 1)]
        rows.append(first + [cell * (name != PLAIN) for cell in cells])
    return markdown(["data", "model", "accuracy", "gain, shuffled", "its s.d. over folds", "gain, sorted"], rows)


def _seeded(tables: dict[str, pd.DataFrame]) -> str:
    rows = [
        [data * (name == PLAIN), LABELS.get(name, "nearest neighbours averaged")]
        + [spread(_by_seed(table, order)[name]) for order in ORDERS]
        for data, table in tables.items()
        for name in table.configuration.unique()
    ]
    return markdown(["data", "model", *ORDERS], rows)


def _found_gains() -> pd.DataFrame:
    """The search's rows, with whether each gain is clear once the level is shared among a method's conditions."""
    rows = runs.result("search", "gains")
    level = 1 - 0.05 / (rows.method == PLAIN).sum()
    return rows.assign(clear=[gain(found, level).low > 0 for _, found in rows.iterrows()])


def _search() -> str:
    def cell(found: pd.Series) -> str:
        text = gain(found).text(sign=True)
        return number(found.accuracy, 1) if found.method == PLAIN else f"**{text}**" if found.clear else text

    conditions = _found_gains().groupby(["data", "labels", "noise", "batch_size"], sort=False)
    rows = [
        [data, labels, f"{noise:.0%}", size, *part.apply(cell, axis=1)]
        for (data, labels, noise, size), part in conditions
    ]
    return markdown(["data", "labels a class", "wrong", "batch", *_found_gains().method.unique()], rows)


def _geometry() -> str:
    two_blocks = superseded("two-blocks/geometry").assign(order="shuffled").rename(columns={"fold": "seed"})
    tables = {("frozen", data): superseded(f"{SAMPLES[data]}/09/geometry") for data in [*FULL, "Mini-ImageNet"]}
    tables |= {("two blocks trained", data): two_blocks[two_blocks.data == data] for data in FULL}
    tables |= {("every block, 80 pixels", data): _at_80_pixels(data) for data in FULL}
    rows = []
    for key, table in tables.items():
        values = [_by_seed(table, "shuffled", measure) for measure in MEASURES]
        ratios = [measured[LAYERS].div(measured[PLAIN], axis=0) for measured in values]
        largest = number(max(ratio.std().max() for ratio in ratios), 3)
        rows.append([*key, *(", ".join(map(number, ratio.mean())) for ratio in ratios), largest])
    return markdown(["backbone", "data", "compactness", "Wasserstein distance", "relative", "largest s.d."], rows)


def _placements() -> str:
    small = superseded("mini-imagenet-80px/10/placement")
    small = (
        small.assign(after=small.after.str.replace(",", "")).pivot(index="seed", columns=["order", "after"]).accuracy
    )
    frozen, trained = (superseded(f"placement/{name}").query("against == 'none'") for name in ("frozen", "trained"))
    rows = []
    for after in frozen.after[1:]:
        cells = [spread(small[order][after] - small[order]["none"], sign=True) for order in ORDERS[:2]]
        cells.append(gain(row(frozen, after=after)).text(sign=True))
        both = [gain(found).text(sign=True) for _, found in trained[trained.after == after].iterrows()]
        rows.append([after, *cells, *(both or ["", ""])])
    return markdown(["after blocks", "A, shuffled", "A, sorted", "B, shuffled", "C, shuffled", "C, sorted"], rows)


def facts() -> dict[str, object]:
    chosen = runs.result("frozen", "settings").query("configuration != @PLAIN and tuned_for == 'shuffled'")
    frozen = runs.result("frozen", "gains").rename(columns={"tuned_for": "order"})
    noisy = {"data": "Flowers", "labels": 10, "noise": 0.3, "batch_size": 64, "method": "the layer"}
    in_order = frozen.query("order == 'sorted' and sortedness == 1 and configuration != @PLAIN").gain
    sizes = []
    for run in [*SAMPLES.values(), "flowers-80px", "scene15-80px"]:
        given = json.loads((SUPERSEDED / run / "08" / "run.json").read_bytes())["parameters"]
        names = "n_per_class", "n_test_per_class", "batch_size", "n_seeds", "n_tuning_steps"
        sizes.append([f"[{run}](../reproduction/superseded/{run}/08/accuracy.csv)", *(given[name] for name in names)])
    return {
        "table_frozen": _paired(frozen[frozen.sortedness == (frozen.order == "sorted")]),
        "frozen_sorted": f"{number(in_order.min(), 1)} to {number(in_order.max(), 1)}",
        "table_trained": _paired(superseded("two-blocks/gains")),
        "search": _search(),
        "noisy_spread": number(row(_found_gains(), **noisy).fold_sd, 1),
        "from_identity": f"{(chosen.start == 'identity').sum()} of {len(chosen)}",
        "samples": _seeded({data: superseded(f"{run}/08/accuracy") for data, run in SAMPLES.items()}),
        "end_to_end": _seeded({data: _at_80_pixels(data) for data in FULL}),
        "earlier_geometry": _geometry(),
        "earlier_placements": _placements(),
        "placed_frozen": number(row(superseded("placement/frozen"), after="none", against="none").accuracy, 1),
        "sizes": markdown(["run", "training images a class", "test", "batch", "seeds", "updates of the blocks"], sizes),
    }
