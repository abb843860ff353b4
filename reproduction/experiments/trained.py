"""Prox Table 1 with the last two blocks trained. Every model tries the same rates, on the first fold's validation."""

from collections.abc import Iterator
from itertools import chain, product
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from clsgeo.proximal import class_distances, compactness, in_batches

from ._fine_tuning import fine_tuned, states_of
from ._folds import CONFIGURATIONS, FIXED, PLAIN, SETS, hits, in_parallel, layer_of, paired, parts
from ._tokens import encoded, kept, listed

BACKBONE_RATES, N_STEPS, N_VALIDATIONS, FOLDS = (1e-4, 4e-4), 60, 4, range(3)
ORDERS = {"shuffled": {}, "sorted": {"sortedness": 1}}


@kept
def _trained(folder: Path, fold: int, configuration: str, rate: float) -> tuple[pd.DataFrame, list[dict], dict]:
    """The learning curve; the hits on the test fold; and the geometry of its features on shuffled batches."""
    images = listed(folder)
    (tokens, z), y = encoded(folder, images.files), images.labels
    training, validation, test = parts(images, fold)
    model, history = fine_tuned(
        layer_of(configuration),
        [12],
        torch.from_numpy(tokens[training]),
        z[training],
        y[training],
        n_steps=N_STEPS,
        batch_size=64,
        backbone_learning_rate=rate,
        validation=(tokens[validation], y[validation]) if fold == 0 else None,
        n_validations=N_VALIDATIONS,
        seed=fold,
    )
    states, about = states_of(model, torch.from_numpy(tokens[test])), {"configuration": configuration, "fold": fold}
    results = [about | {"order": order, "hits": hits(model, states, y[test], **how)} for order, how in ORDERS.items()]
    features = in_batches(model.features, states, seed=fold)
    distances = class_distances(features, y[test])[["wasserstein", "relative"]].mean().to_dict()
    geometry = about | distances | {"compactness": compactness(features, y[test])}
    return history.assign(**about, rate=rate), results, geometry


def run(images: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    tables: dict[str, list[Any]] = {"curves": [], "gains": [], "leads": [], "geometry": []}
    for data, name in SETS.items():
        encoded(folder := images / name, listed(folder).files)
        trials = in_parallel(_trained, product([folder], [0], CONFIGURATIONS, BACKBONE_RATES))
        curves = pd.concat([trial[0] for trial in trials])
        last = curves[curves.step == N_STEPS].pivot(index="configuration", columns="rate", values="validation_accuracy")
        rates = last.idxmax(axis=1)
        tasks = [(folder, fold, name, float(rates[name])) for fold, name in product(FOLDS, CONFIGURATIONS)]
        _, results, geometry = zip(*in_parallel(_trained, tasks), strict=True)
        found = {
            "curves": curves.assign(chosen=curves.rate == curves.configuration.map(rates)),
            "gains": paired(chain(*results), ["order"], "configuration", PLAIN),
            "leads": paired(chain(*results), ["order"], "configuration", FIXED),
            "geometry": pd.DataFrame(geometry),
        }
        for title, table in found.items():
            tables[title].append(table.assign(data=data))
            yield title, pd.concat(tables[title])
