"""The distance from a query to each class's mean embedding, under one kernel, and the layers' weights.

The kernel is the cosine between whitened states. Its feature map φ is explicit, so an embedding is a mean of vectors.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from .._base import InputError

FOLDS = 5
SHRINKAGES = (0.1, 0.3, 1.0)  # from more whitening to less; cross-fitting chooses
RIDGE = 0.005  # keeps the weights finite where no reference is misjudged
MAX_DISTANCES = 10**8


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.linalg.norm(x, axis=-1, keepdims=True).clip(1e-300)


def _class_means(x: np.ndarray, y: np.ndarray, n_classes: int) -> np.ndarray:
    members = y == np.arange(n_classes)[:, None]
    return members @ x / members.sum(1, keepdims=True).clip(1)


class Layer(NamedTuple):
    centre: np.ndarray  # (d,)
    axes: np.ndarray  # (d, k): the directions in which references vary within their classes
    scales: np.ndarray  # (k,): what whitening multiplies each by
    means: np.ndarray  # (classes, d): the embeddings μ_c

    def phi(self, x: np.ndarray) -> np.ndarray:
        u = _unit(x - self.centre)
        return _unit(u + (u @ self.axes * (self.scales - 1)) @ self.axes.T)

    def distances(self, x: np.ndarray) -> np.ndarray:
        """‖φ(x) − μ_c‖², where ‖φ(x)‖ = 1: (queries, classes)."""
        return 1 - 2 * self.phi(x) @ self.means.T + (self.means**2).sum(1)


def fit_layer(x: np.ndarray, y: np.ndarray, n_classes: int, shrinkages: tuple[float, ...]) -> list[Layer]:
    """One layer's embeddings of references x (n, d), for each shrinkage."""
    centre = x.mean(0, dtype=float)
    u = _unit(x - centre)
    within = u - _class_means(u, y, n_classes)[y]
    few = len(x) < x.shape[1]  # then the smaller matrix has the same eigenvalues
    variances, axes = np.linalg.eigh(within @ within.T if few else within.T @ within)
    kept = variances > 1e-9
    variances, axes = variances[kept], _unit(axes[:, kept].T @ within).T if few else axes[:, kept]
    typical = (variances**2).sum() / variances.sum() if kept.any() else 1
    layers = [Layer(centre, axes, (1 + variances / (shrinkage * typical)) ** -0.5, centre) for shrinkage in shrinkages]
    return [layer._replace(means=_class_means(layer.phi(x), y, n_classes)) for layer in layers]


def layer_weights(distances: np.ndarray, y: np.ndarray, noise: float) -> tuple[np.ndarray, float]:
    """The w ≥ 0 under which softmax(−distances · w) best predicts y, and its loss. distances: (n, classes, layers).

    A share `noise` of the labels is taken to be random, so that wrong ones cannot bend the weights.
    """
    truth = y[:, None] == np.arange(distances.shape[1])

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        p = softmax(-distances @ w, axis=1)
        explained = (1 - noise) * p[truth]
        likelihood = explained + noise / p.shape[1] + 1e-300
        gradient = np.tensordot((explained / likelihood)[:, None] * (truth - p), distances)
        return RIDGE * w @ w - np.log(likelihood).sum(), 2 * RIDGE * w + gradient

    start = np.ones(distances.shape[2])
    found = minimize(loss, start, jac=True, bounds=[(0, None)] * len(start), options={"ftol": 1e-13, "gtol": 1e-8})
    return found.x, found.fun


class CrossFit(NamedTuple):
    shrinkage: float
    weights: np.ndarray  # (layers,)
    distances: np.ndarray  # (n, classes): each reference's weighted distances, from the other folds
    nearest: np.ndarray  # (n,): the least of them under the final weights, which put all folds on one scale


def cross_fit(x: np.ndarray, y: np.ndarray, units: np.ndarray, seed: int, noise: float = 0) -> CrossFit:
    """Judge each fold of the references x (n, layers, d) by embeddings of the other folds. Units stay whole."""
    n_classes = y.max() + 1
    if len(x) * n_classes * x.shape[1] > MAX_DISTANCES:
        raise InputError(f"Images × classes × layers may be {MAX_DISTANCES:,} at most. Use fewer images or layers.")
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    dealt = np.lexsort((np.random.default_rng(seed).permutation(len(first)), y[first]))  # class by class, like cards
    fold = (np.argsort(dealt) % FOLDS)[unit]
    folds = [fold == k for k in np.unique(fold)]
    distances = np.empty((len(SHRINKAGES), len(x), n_classes, x.shape[1]))
    for out in folds:
        for t in range(x.shape[1]):
            layers = fit_layer(x[~out, t], y[~out], n_classes, SHRINKAGES)
            distances[..., t][:, out] = [layer.distances(x[out, t]) for layer in layers]
    fits = [layer_weights(option, y, noise) for option in distances]
    best = int(np.argmin([loss for _, loss in fits]))
    weighted = np.empty((len(x), n_classes))
    for out in folds:  # a fold's own labels do not set its weights either
        weighted[out] = distances[best, out] @ layer_weights(distances[best, ~out], y[~out], noise)[0]
    return CrossFit(SHRINKAGES[best], fits[best][0], weighted, (distances[best] @ fits[best][0]).min(1))
