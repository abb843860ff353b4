"""What the Prox experiments share: the three models, folds, and gains paired over images."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from torch import Tensor

from clsgeo.proximal import ProximalLayer, ProximalViT, in_batches, train

from ._tokens import Images

SETS = {"Flowers": "flowers", "15-Scene": "scene15"}
PLAIN, FIXED, LEARNABLE = CONFIGURATIONS = ["ViT", "ViT+Prox", "ViT+LearnableProx"]
N_FOLDS, N_SHUFFLES = 5, 5


def layer_of(configuration: str, steps: int = 10, **options: Any) -> ProximalLayer | None:
    """The learnable layer gets half the steps, as in the paper."""
    if configuration == LEARNABLE:
        return ProximalLayer(n_iterations=steps // 2, learnable=True, **options)
    return ProximalLayer(n_iterations=steps, **options) if configuration == FIXED else None


def parts(images: Images, fold: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows for training, validation and testing: three folds, the next one, and this one."""
    place = (images.folds - fold) % N_FOLDS
    return np.flatnonzero(place > 1), np.flatnonzero(place == 1), np.flatnonzero(place == 0)


def head(layer: ProximalLayer | None, z: np.ndarray, y: np.ndarray, **options: Any) -> ProximalViT:
    """A classifier behind `layer`, trained on frozen states."""
    model = ProximalViT(z.shape[1], [str(k) for k in range(y.max() + 1)], layer=layer)
    train(model, z, y, device="cpu", **options)
    return model


def hits(model: Callable[[Tensor], Tensor], z: Any, y: np.ndarray, sortedness: float = 0, size: int = 64) -> np.ndarray:
    """For each image, its share of right answers over several ways of forming the batches.

    The images are sorted by class, and then all but a share `sortedness` of them swap places at random.
    """
    right = []
    for seed in range(N_SHUFFLES if size < len(y) / 2 else 1):
        rng, places = np.random.default_rng([seed, len(y)]), y.copy()
        moved = np.flatnonzero(rng.random(len(y)) >= sortedness)
        places[moved] = y[rng.permutation(moved)]
        logits = in_batches(model, z, order="sorted", labels=places, batch_size=size, seed=seed)
        right.append(logits.argmax(1).numpy() == y)
    return np.mean(right, 0)


def paired(results: Iterable[dict[str, Any]], by: list[str], column: str, baseline: str) -> pd.DataFrame:
    """Pool each row's `hits` over the folds, and compare them image by image with the baseline's, in points.

    `error` is the standard error of the `gain` over images, and `fold_sd` its standard deviation over folds.
    """
    rows = []
    for key, part in pd.DataFrame(results).sort_values("fold", kind="stable").groupby(by, sort=False):
        base = part[part[column] == baseline].hits
        for name, own in part.groupby(column, sort=False).hits:
            gains = [100 * (a - b) for a, b in zip(own, base, strict=True)]
            gain, accuracy = pd.Series(np.concatenate(gains)), 100 * np.concatenate(list(own)).mean()
            fold_sd = pd.Series([*map(np.mean, gains)]).std()
            rows.append((*key, name, len(gain), accuracy, gain.mean(), gain.sem(), fold_sd))
    return pd.DataFrame(rows, columns=[*by, column, "n", "accuracy", "gain", "error", "fold_sd"])


def _on_one_core(function: Callable, task: tuple) -> Any:
    torch.set_num_threads(1)
    return function(*task)


def in_parallel(function: Callable, tasks: Iterable[tuple]) -> list[Any]:
    """A process for each core: small training steps are mostly Python."""
    return Parallel(torch.get_num_threads())(delayed(_on_one_core)(function, task) for task in tasks)
