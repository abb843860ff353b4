"""Prox Table 1 with the last two blocks trained. Every model tries the same rates, on one set's validation images."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import pandas as pd
import torch

from clsgeo.proximal import class_distances, compactness, in_batches

from ._fine_tuning import fine_tuned, states_of
from ._folds import CONFIGURATIONS, FIXED, PLAIN, SETS, hits, in_parallel, layer_of, paired, parts
from ._tokens import encoded, kept, listed

BACKBONE_RATES, N_STEPS, N_VALIDATIONS = (1e-4, 4e-4), 36, 4
TUNED_ON = "15-Scene"  # which leaves more room to improve
FOLDS = {"Flowers": (0, 1), "15-Scene": (0, 2)}  # the rates are chosen on 15-Scene's fold 1, so that is never tested
ORDERS = {"shuffled": 0, "sorted": 1}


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
    results = [about | {"order": order, "hits": hits(model, states, y[test], share)} for order, share in ORDERS.items()]
    features = in_batches(model.features, states, seed=fold)
    distances = class_distances(features, y[test])[["wasserstein", "relative"]].mean().to_dict()
    geometry = about | distances | {"compactness": compactness(features, y[test])}
    return history.assign(**about, rate=rate), results, geometry


def run(images: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    folders = {data: images / name for data, name in SETS.items()}
    for folder in folders.values():
        encoded(folder, listed(folder).files)  # once, before the workers ask for it
    trials = in_parallel(_trained, product([folders[TUNED_ON]], [0], CONFIGURATIONS, BACKBONE_RATES))
    tried = pd.concat([trial[0] for trial in trials]).dropna()
    yield "trials", tried
    last = tried[tried.step == N_STEPS].pivot(index="configuration", columns="rate", values="validation_accuracy")
    rates = last.idxmax(axis=1)
    keys = [(fold, data, name) for data, name in product(folders, CONFIGURATIONS) for fold in FOLDS[data]]
    found = in_parallel(_trained, [(folders[data], fold, name, float(rates[name])) for fold, data, name in keys])
    curves, results, geometry = [], [], []
    for (_, data, _), (curve, tested, shape) in zip(keys, found, strict=True):
        curves.append(curve.assign(data=data))
        results += [row | {"data": data} for row in tested]
        geometry.append(shape | {"data": data})
    yield "curves", pd.concat(curves)
    yield "gains", paired(results, ["data", "order"], "configuration", PLAIN)
    yield "leads", paired(results, ["data", "order"], "configuration", FIXED)
    yield "geometry", pd.DataFrame(geometry)
