"""KME Algorithm 1 as it is written, in NumPy and float64: the tests' oracle and the benchmarks' baseline.

A PCA for each θ, a Gram matrix for each bandwidth, a resampled Gram matrix for each replicate. It shares no code
with the library.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

Array = np.ndarray
Resamples = Sequence[tuple[Array, Array]]


def fit_pca(points: Array, theta: float) -> tuple[Array, Array]:
    """The mean, and the first r_θ axes (Eq. 14)."""
    mean = points.mean(0)
    _, singular, axes = np.linalg.svd(points - mean, full_matrices=False)
    rank = int(np.argmax(np.cumsum(singular**2) / np.sum(singular**2) >= theta)) + 1
    return mean, axes[:rank].T


def squared_distances(x: Array, y: Array) -> Array:
    return np.maximum((x**2).sum(1)[:, None] + (y**2).sum(1) - 2 * x @ y.T, 0)


def median_distance(points: Array) -> float:
    d2 = squared_distances(points, points)[np.triu_indices(len(points), 1)]
    return float(np.sqrt(np.median(d2[d2 > 1e-12 * d2.max()])))


def gram(x: Array, y: Array, kernel: str, sigma: float) -> Array:
    if kernel == "cosine":
        return (x / np.linalg.norm(x, axis=1, keepdims=True)) @ (y / np.linalg.norm(y, axis=1, keepdims=True)).T
    d2 = squared_distances(x, y)
    return np.exp(-np.sqrt(d2) / sigma) if kernel == "laplace_mixture" else np.exp(-d2 / (2 * sigma**2))


def mmd2(xx: Array, yy: Array, xy: Array) -> float:
    """Eq. 10."""
    n, m = xy.shape
    return (xx.sum() - np.trace(xx)) / (n * (n - 1)) + (yy.sum() - np.trace(yy)) / (m * (m - 1)) - 2 * xy.mean()


def bandwidths(median: float, n_scales: int) -> list[float]:
    return [median * 2.0 ** (k - n_scales // 2) for k in range(n_scales)]


def statistics(x: Array, y: Array, kernel: str, sigmas: Sequence[float], resamples: Resamples) -> tuple[Array, Array]:
    """η and Q of Eq. 16."""
    eta, replicates = [], []
    for sigma in sigmas:
        xx, yy, xy = gram(x, x, kernel, sigma), gram(y, y, kernel, sigma), gram(x, y, kernel, sigma)
        eta.append(mmd2(xx, yy, xy))
        replicates.append([mmd2(xx[np.ix_(i, i)], yy[np.ix_(j, j)], xy[np.ix_(i, j)]) for i, j in resamples])
    return np.array(eta), np.atleast_2d(np.cov(replicates))


def best_weights(eta: Array, q: Array) -> Array:
    """The maximiser of Eq. 16, by trying every corner and the stationary point Q⁻¹η of every face."""
    candidates = list(np.eye(len(eta)))
    for size in range(2, len(eta) + 1):
        for face in map(list, combinations(range(len(eta)), size)):
            w = np.zeros(len(eta))
            w[face] = np.linalg.lstsq(q[np.ix_(face, face)], eta[face], rcond=None)[0]
            if w.min() >= 0 and w.sum() > 0:
                candidates.append(w / w.sum())
    return max(candidates, key=lambda w: w @ eta / np.sqrt(w @ q @ w))


def cell(
    x: Array, y: Array, kernel: str, thetas: Sequence[float], n_scales: int, resamples: Resamples
) -> dict[str, Any]:
    """Lines 3-12, for one pair at one layer."""
    x, y, records = x.astype(float), y.astype(float), []
    for theta in thetas:
        mean, axes = fit_pca(np.vstack([x, y]), theta)
        px, py = (x - mean) @ axes, (y - mean) @ axes
        sigma = median_distance(np.vstack([px, py]))
        eta, q = statistics(px, py, kernel, bandwidths(sigma, n_scales), resamples)
        w = best_weights(eta, q)
        snr = w @ eta / np.sqrt(w @ q @ w)
        records.append(
            {"mmd2": w @ eta, "snr": snr, "theta": theta, "rank": axes.shape[1], "sigma": sigma, "weights": w}
        )
    return max(records, key=lambda record: record["snr"])


class Embeddings:
    """Lines 14-17, fitted once."""

    def __init__(
        self, references: Sequence[Array], kernel: str = "rbf_mixture", theta: float = 0.95, n_scales: int = 3
    ) -> None:
        self.kernel, self.n_classes, self.fitted = kernel, len(references), {}
        for k, states in enumerate(references):
            for layer in range(states.shape[1]):
                x = np.asarray(states[:, layer], dtype=float)
                mean, axes = fit_pca(x, theta)
                points = (x - mean) @ axes
                self.fitted[layer, k] = mean, axes, points, bandwidths(median_distance(points), n_scales)

    def score(self, queries: Array) -> Array:
        scores = np.empty((*queries.shape[:2], self.n_classes))
        for (layer, k), (mean, axes, points, sigmas) in self.fitted.items():
            z = (queries[:, layer] - mean) @ axes
            scores[:, layer, k] = np.mean([gram(z, points, self.kernel, sigma).mean(1) for sigma in sigmas], axis=0)
        return scores
