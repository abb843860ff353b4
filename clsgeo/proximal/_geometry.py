"""How far apart classes are, and how tight (Prox Eq. 17-19)."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist, pdist

from .._base import InputError


def wasserstein_distance(x: Any, y: Any) -> float:
    """The exact Wasserstein-1 distance between rows x (n, d) and y (m, d), equally weighted (Eq. 17-19)."""
    import ot

    return float(ot.emd2([], [], cdist(x, y), numItermax=10**8))


def _by_class(features: Any, labels: Any) -> dict[Any, np.ndarray]:
    features, labels = np.asarray(features, dtype=float), np.asarray(labels)
    if features.ndim != 2 or len(features) != len(labels) or not np.isfinite(features).all():
        raise InputError("Give finite features (images, width), and one label for each image.")
    classes = {label: features[labels == label] for label in dict.fromkeys(labels.tolist())}
    sizes = {label: len(x) for label, x in classes.items()}
    if len(sizes) < 2 or min(sizes.values()) < 2:
        raise InputError(f"This needs two classes of two images or more; there are {sizes}.")
    return classes


def class_distances(features: Any, labels: Any) -> pd.DataFrame:
    """A row for each pair of classes: `class_a`, `class_b`, `wasserstein`, and `relative`.

    `relative` divides by the two classes' mean distance between members, so it ignores the features' scale. It is
    NaN where both classes have collapsed to points.
    """
    classes = _by_class(features, labels)
    spread = {label: pdist(x).mean() for label, x in classes.items()}
    rows = []
    for a, b in combinations(classes, 2):
        distance = wasserstein_distance(classes[a], classes[b])
        rows.append((a, b, distance, 2 * distance / (spread[a] + spread[b] or np.nan)))
    return pd.DataFrame(rows, columns=["class_a", "class_b", "wasserstein", "relative"])


def compactness(features: Any, labels: Any) -> float:
    """The share of the features' variance that lies between classes: 1 if each class is a point."""
    classes = list(_by_class(features, labels).values())
    pooled = np.vstack(classes)
    total = len(pooled) * pooled.var(0).sum()
    return float(1 - sum(len(x) * x.var(0).sum() for x in classes) / total) if total else 0.0
