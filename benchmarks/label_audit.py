"""Average precision at finding swapped labels among 50 images a class; three seeds. Needs `pip install cleanlab`."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from sklearn.metrics import average_precision_score

import clsgeo

from .common import Row
from .jobs import folder_of, over_seeds, tuned_probe


def _trial(states: clsgeo.States, share: float, seed: int) -> Row:
    from cleanlab.rank import get_label_quality_scores

    rng = np.random.default_rng(seed)
    x, truth = states.stack()[0], np.repeat(range(len(states)), 50)
    swapped = rng.permutation(len(x)) < share * len(x)
    y = (truth + swapped * rng.integers(1, len(states), len(x))) % len(states)
    audit = clsgeo.audit_labels(clsgeo.States.from_arrays(x, y, files=range(len(x))), seed=seed)
    row = {"clsgeo": average_precision_score(swapped[audit.file.astype(int)], audit.suspicion)}
    held_out = tuned_probe(x, y)[1]
    for method in ("self_confidence", "normalized_margin"):
        row[f"cleanlab {method}"] = average_precision_score(
            swapped, -get_label_quality_scores(y, held_out, method=method)
        )
    return row | {"lead": row["clsgeo"] - max(value for name, value in row.items() if name != "clsgeo")}


def measure() -> Iterator[Row]:
    for name in ("imagewoof", "cifar10", "scene15"):
        train = clsgeo.extract(folder_of(name), n_per_class=50, precision="auto")
        rows = [
            {"data": name, "swapped": share} | _trial(train, share, s) for share, s in product((0.05, 0.2), range(3, 6))
        ]
        yield from over_seeds(rows, ["data", "swapped"])
