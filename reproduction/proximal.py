"""The Prox notebooks' runs, on samples. A difference between configurations is always taken seed by seed."""

from itertools import product

import pandas as pd

from . import runs
from .claims import markdown, spread

SETS = {"Flowers": "flowers", "15-Scene": "scene15", "Mini-ImageNet": "mini-imagenet", "CIFAR-10": "cifar10"}
TRAINED = {"Flowers": "flowers-80px", "15-Scene": "scene15-80px"}
MAPPED = {name: run for name, run in SETS.items() if name != "CIFAR-10"}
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


def _sizes(run: str, notebook: str) -> list[object]:
    given = runs.record(run, notebook)["parameters"]
    n_classes = len(runs.classes(run, notebook))
    sizes = [given[name] for name in ("n_per_class", "n_test_per_class", "batch_size", "n_seeds", "n_tuning_steps")]
    return [n_classes, *sizes]


def facts() -> dict[str, object]:
    """The page's other numbers."""

    def cells(rows: pd.DataFrame, name: str) -> list[str]:
        return [spread(by_seed(rows, order)[name]) for order in ORDERS]

    samples = [
        [data * (name == PLAIN), name, *cells(frozen(data), name)]
        for data, name in product(SETS, [*CONFIGURATIONS, "ViT+neighbours"])
    ]
    end_to_end = [
        [data * (name == PLAIN), name, *cells(trained(data), name)] for data, name in product(TRAINED, CONFIGURATIONS)
    ]
    sizes = [
        *([f"{data}, frozen", *_sizes(run, "08")] for data, run in SETS.items()),
        *([f"{data}, every block", *_sizes(run, "08")] for data, run in TRAINED.items()),
    ]
    return {
        "samples": markdown(["data", "model", *ORDERS], samples),
        "end_to_end": markdown(["data", "model", *ORDERS], end_to_end),
        "sizes": markdown(
            ["run", "classes", "training images a class", "test", "batch", "seeds", "steps through the blocks"], sizes
        ),
    }
