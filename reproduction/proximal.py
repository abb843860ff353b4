"""Prox claims 1 to 7. A difference between configurations is always taken seed by seed."""

from collections.abc import Iterator
from itertools import product

import pandas as pd

from . import runs
from .claims import INCONCLUSIVE, Claim, clearly_positive, markdown, number, spread, verdict

SETS = {"Flowers": "flowers", "15-Scene": "scene15", "Mini-ImageNet": "mini-imagenet", "CIFAR-10": "cifar10"}
TRAINED = {"Flowers": "flowers-80px", "15-Scene": "scene15-80px"}
MAPPED = {name: run for name, run in SETS.items() if name != "CIFAR-10"}
PLACEMENT = "mini-imagenet-80px"
PLAIN, FIXED, LEARNABLE = CONFIGURATIONS = ["ViT", "ViT+Prox", "ViT+LearnableProx"]
LAYERS, ORDERS = [FIXED, LEARNABLE], ["shuffled", "sorted", "single"]
TABLE_1 = {  # as printed in the paper
    "Flowers": (98.1, 99.9, 99.9),
    "15-Scene": (97.4, 99.6, 99.8),
    "Mini-ImageNet": (95.7, 97.8, 98.1),
    "CIFAR-10": (97.8, 98.2, 98.5),
}


def by_seed(rows: pd.DataFrame, order: str, value: str = "accuracy", by: str = "configuration") -> pd.DataFrame:
    return rows[rows.order == order].pivot(index="seed", columns=by, values=value)


def gains(rows: pd.DataFrame, order: str, value: str = "accuracy") -> pd.DataFrame:
    values = by_seed(rows, order, value)
    return values.sub(values[PLAIN], axis=0)


def frozen(data: str) -> pd.DataFrame:
    return runs.table(SETS[data], "08", "accuracy")


def trained(data: str, stage: str = "end to end") -> pd.DataFrame:
    return runs.table(TRAINED[data], "08", "end_to_end").query("backbone == @stage")


def geometry(data: str) -> pd.DataFrame:
    return runs.table(SETS[data], "09", "geometry")


def _both_gain(rows: pd.DataFrame, order: str, value: str = "accuracy") -> bool:
    return all(clearly_positive(gains(rows, order, value)[name]) for name in LAYERS)


def _pair(rows: pd.DataFrame, order: str) -> str:
    return " and ".join(spread(gains(rows, order)[name], sign=True) for name in LAYERS)


def _ratios(tables: list[pd.DataFrame], order: str, value: str) -> str:
    """The range, over data sets and both layers, of a measure against the plain ViT's."""
    means = [by_seed(rows, order, value).mean() for rows in tables]
    ratios = [mean[name] / mean[PLAIN] for mean in means for name in LAYERS]
    return f"× {number(min(ratios))}–{number(max(ratios))}"


def _table_1_row(data: str) -> Claim:
    plain, *others = TABLE_1[data]
    settings = [frozen(data), *([trained(data)] if data in TRAINED else [])]
    ours = f"frozen: {_pair(settings[0], 'shuffled')} shuffled, {_pair(settings[0], 'sorted')} sorted"
    in_full = False
    if data in TRAINED:
        ours += f"; end to end: {_pair(settings[1], 'shuffled')} shuffled"
        halves = gains(settings[1], "shuffled")[LAYERS].mean() >= [(value - plain) / 2 for value in others]
        in_full = _both_gain(settings[1], "shuffled") and halves.all()
    return Claim(
        "Prox 1",
        f"{data}: the fixed and learnable layers gain {others[0] - plain:.1f} and {others[1] - plain:.1f} points.",
        ours,
        verdict(True, False) if in_full else INCONCLUSIVE,
        "accuracy",
    )


def _accuracy_claims() -> Iterator[Claim]:
    yield from map(_table_1_row, SETS)

    shuffled = {data: by_seed(frozen(data), "shuffled") for data in SETS}
    leads = [values[LEARNABLE] - values[FIXED] for values in shuffled.values()]
    yield Claim(
        "Prox 2",
        "The learnable layer does better, with half the steps.",
        "against the fixed one, shuffled: " + ", ".join(spread(lead, sign=True) for lead in leads),
        verdict(all(map(clearly_positive, leads)), not any(clearly_positive(-lead) for lead in leads)),
        "accuracy",
    )

    means = {o: pd.DataFrame({data: gains(frozen(data), o)[LAYERS].mean() for data in SETS}) for o in ORDERS[:2]}
    high = {order: mean[["Flowers", "15-Scene"]] for order, mean in means.items()}
    yield Claim(
        "Prox 3",
        "Gains are larger at high resolution.",
        "; ".join(
            f"{order}: {number(high[order].mean(axis=None), 1, True)} on Flowers and 15-Scene, "
            f"{number(mean['CIFAR-10'].mean(), 1, True)} on CIFAR-10"
            for order, mean in means.items()
        ),
        INCONCLUSIVE,
        "accuracy",
    )


def _geometry_claims() -> Iterator[Claim]:
    tables, tuned = [*map(geometry, MAPPED)], [*map(trained, TRAINED)]
    passes = [all(_both_gain(rows, "shuffled", "compactness") for rows in setting) for setting in (tables, tuned)]
    yield Claim(
        "Prox 4",
        "Classes get more compact.",
        f"share of variance between classes, shuffled: {_ratios(tables, 'shuffled', 'compactness')} frozen, "
        f"{_ratios(tuned, 'shuffled', 'compactness')} end to end",
        verdict(all(passes), any(passes)),
        "geometry",
    )

    tables = [*map(geometry, TRAINED)]
    rises = [by_seed(rows, "shuffled", "wasserstein").mean()[CONFIGURATIONS].is_monotonic_increasing for rows in tuned]
    yield Claim(
        "Prox 5",
        "Wasserstein distances between classes grow.",
        f"shuffled: {_ratios(tables, 'shuffled', 'wasserstein')} frozen, {_ratios(tuned, 'shuffled', 'wasserstein')} "
        f"end to end; relative to the spread {_ratios(tables, 'shuffled', 'relative')} frozen, "
        f"{_ratios(tuned, 'shuffled', 'relative')} end to end",
        verdict(all(rises), all(_both_gain(rows, "shuffled", "relative") for rows in tables)),
        "geometry",
    )


def _placement_claims() -> Iterator[Claim]:
    rows = runs.table(PLACEMENT, "10", "placement")
    tables = {order: by_seed(rows, order, by="after") for order in ORDERS[:2]}
    singles = [name for name in rows.after.unique() if name.isdecimal()]
    several = [name for name in rows.after.unique() if name not in [*singles, "none"]]
    best = {order: table[singles].mean().idxmax() for order, table in tables.items()}
    yield Claim(
        "Prox 6",
        "The last block is the best place.",
        "; ".join(
            f"{order}: block {best[order]} is best, at {spread(table[best[order]] - table['none'], sign=True)} "
            "against no layer"
            for order, table in tables.items()
        ),
        INCONCLUSIVE,
        "placement",
    )

    leads = {order: table[several].sub(table["12"], axis=0) for order, table in tables.items()}
    yield Claim(
        "Prox 7",
        "More places do not beat it.",
        "the best set against block 12: "
        + ", ".join(f"{spread(lead[lead.mean().idxmax()], sign=True)} {order}" for order, lead in leads.items()),
        INCONCLUSIVE,
        "placement",
    )


def claims() -> list[Claim]:
    return [*_accuracy_claims(), *_geometry_claims(), *_placement_claims()]


def _sizes(run: str, notebook: str) -> list[object]:
    given = runs.record(run, notebook)["parameters"]
    n_classes = len(runs.classes(run, notebook))
    sizes = [given[name] for name in ("n_per_class", "n_test_per_class", "batch_size", "n_seeds", "n_tuning_steps")]
    return [n_classes, *sizes]


def facts() -> dict[str, object]:
    """The page's other numbers."""

    def cells(rows: pd.DataFrame, name: str) -> list[str]:
        return [spread(by_seed(rows, order)[name]) for order in ORDERS]

    table_1 = [
        [data * (name == PLAIN), name, *cells(frozen(data), name), paper]
        for data in SETS
        for name, paper in zip([*CONFIGURATIONS, "ViT+neighbours"], [*TABLE_1[data], ""], strict=True)
    ]
    end_to_end = [
        [data * (name == PLAIN), name, *cells(trained(data, "frozen"), name)[:2], *cells(trained(data), name)]
        for data, name in product(TRAINED, CONFIGURATIONS)
    ]
    placed = runs.table(PLACEMENT, "10", "placement")
    table_2 = [
        [
            after,
            *(spread(rows[rows.order == order].accuracy) for order in ORDERS[:2]),
            number(rows[rows.order == "shuffled"].spread_kept.mean()),
            rows.paper_accuracy.iloc[0],
        ]
        for after, rows in placed.groupby("after", sort=False)
    ]
    sizes = [
        *([f"{data}, frozen", *_sizes(run, "08")] for data, run in SETS.items()),
        *([f"{data}, end to end", *_sizes(run, "08")] for data, run in TRAINED.items()),
        ["Mini-ImageNet, placement", *_sizes(PLACEMENT, "10")],
    ]
    stages = ["frozen, shuffled", "frozen, sorted", *(f"end to end, {order}" for order in ORDERS)]
    compact = {data: by_seed(trained(data), "shuffled", "compactness") for data in TRAINED}
    return {
        "trained_compactness": "; and ".join(
            ", ".join(spread(rows[name], 2) for name in CONFIGURATIONS) + f" on {data}"
            for data, rows in compact.items()
        ),
        "table_1": markdown(["data", "model", *ORDERS, "the paper"], table_1),
        "end_to_end": markdown(["data", "model", *stages], end_to_end),
        "table_2": markdown(["layers after blocks", *ORDERS[:2], "spread kept", "the paper"], table_2),
        "sizes": markdown(
            ["run", "classes", "training images a class", "test", "batch", "seeds", "steps through the blocks"], sizes
        ),
    }
