"""Choosing θ and the mixture weights by signal-to-noise ratio (Eq. 15-17; Algorithm 1, lines 3-12)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from .._base import InputError, unknown_name, whole_number
from ._kernels import as_tensor, kernel_ladder, unit_vectors
from ._mmd import Distances, Ladder, estimator
from ._pca import pca, retained_rank, spectrum
from ._samples import Pair, Sample

MIXTURES = {"rbf_mixture": "rbf", "laplace_mixture": "laplace"}
LEAST_VARIANCE = 1e-24  # keeps the ratio finite when no resample differs


def check_scales(n_scales: Any) -> int:
    if whole_number("n_scales", n_scales, 1) % 2 == 0 or n_scales > 9:
        raise InputError(
            f"n_scales must be 1, 3, 5, 7 or 9, so that the grid is centred on the median; not {n_scales}."
        )
    return int(n_scales)


def snr(weights: np.ndarray, eta: np.ndarray, q: np.ndarray) -> float:
    """wᵀη / √(wᵀQw) (Eq. 16)."""
    return float(weights @ eta / np.sqrt(max(weights @ q @ weights, LEAST_VARIANCE)))


def best_weights(eta: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The exact maximiser of Eq. 16 on the simplex.

    The ratio ignores the scale of w, so its maximiser is that of wᵀη − ½wᵀQw over w ≥ 0: with Q = LLᵀ, the
    non-negative least-squares fit of Lᵀw to L⁻¹η. If no η is positive, the maximum is at a corner.
    """
    spread = np.sqrt(np.diag(q).clip(LEAST_VARIANCE))
    single = eta / spread
    if single.max() <= 0:
        return np.eye(len(eta))[single.argmax()]
    values, vectors = np.linalg.eigh(q / np.outer(spread, spread))
    root = np.sqrt(values.clip(1e-10))  # Q may be singular
    weights = nnls(root[:, None] * vectors.T, vectors.T @ single / (root * single.max()), maxiter=1000)[0] / spread
    return weights / weights.sum() if weights.any() else np.eye(len(eta))[single.argmax()]


def _onto_simplex(v: np.ndarray) -> np.ndarray:
    """The nearest point of the simplex: lower every entry by one amount, and clip at zero."""
    return (v - ((np.sort(v)[::-1].cumsum() - 1) / np.arange(1, len(v) + 1)).max()).clip(0)


def ascend_weights(eta: np.ndarray, q: np.ndarray, step: float = 0.01, n_steps: int = 200) -> np.ndarray:
    """Projected gradient ascent from uniform weights (Eq. 17). Returns the path: (1 + n_steps, scales)."""
    path = [np.full(len(eta), 1 / len(eta))]
    for _ in range(n_steps):
        w = path[-1]
        variance = max(w @ q @ w, LEAST_VARIANCE)
        move = step * (eta * variance - (w @ eta) * (q @ w)) / variance**1.5
        path.append(_onto_simplex(w + move - move.max()))  # a common shift does not change the projection
    return np.array(path)


def _leading(coordinates: Tensor, start: Sequence[int], stop: Sequence[int]) -> Tensor:
    """Columns start[l] to stop[l] of each layer l, padded with zeros to one shape."""
    index = torch.arange(min(start), max(stop), device=coordinates.device)
    chosen = coordinates[..., min(start) : max(stop)]
    if len(coordinates) == 1:
        return chosen
    return chosen * ((index >= index.new_tensor(start)[:, None]) & (index < index.new_tensor(stop)[:, None]))[:, None]


def _features(x: Tensor, family: str) -> Tensor:
    x = unit_vectors(x) if family == "cosine" else x
    return x - x.mean(1, keepdim=True)


def _ladder(family: str, sigma: Sequence[float], n_scales: int, like: Tensor) -> Ladder:
    bandwidths = like.new_tensor([s if s > 0 else 1 for s in sigma])  # σ is 0 only if all distances are
    return partial(kernel_ladder, sigma=bandwidths, family=family, n_scales=n_scales)


@dataclass
class Kernel:
    """A fully chosen kernel for each layer of a batch, which can be applied to other images."""

    family: str
    theta: Sequence[float]
    rank: Sequence[int]
    sigma: Sequence[float]
    weights: np.ndarray  # (layers, scales)
    centre: Tensor | None = None
    axes: Tensor | None = None

    def distances(self, pair: Pair) -> Distances:
        x = pair.x
        if self.axes is not None and self.centre is not None:
            x = (x - self.centre) @ _leading(self.axes, [0] * len(x), self.rank)
        return Distances(pair).add(_features(x, self.family))

    def __call__(self, d2: Tensor) -> Tensor:
        ladder = _ladder(self.family, self.sigma, self.weights.shape[1], d2)(d2)
        if ladder.shape[1] == 1:
            return ladder
        return (ladder * d2.new_tensor(self.weights)[..., None, None]).sum(1, keepdim=True)


class _Candidate(NamedTuple):
    snr: float
    mmd2: float
    variance: float
    theta: float
    rank: int
    sigma: float
    weights: np.ndarray


def _pooled_pca(pair: Pair) -> tuple[Tensor, Tensor, Tensor]:
    """The centre, eigenvalues and axes of the pooled sample. One decomposition serves every θ."""
    a, b = pair.a, pair.b
    n, m, gap = len(a), len(b), b.mean - a.mean
    centre = a.mean + m / (n + m) * gap
    if n + m < gap.shape[-1]:
        return centre, *pca(pair.x)
    return centre, *spectrum(torch.baddbmm(a.scatter + b.scatter, gap.mT, gap, alpha=n * m / (n + m)))


def _weightings(eta: np.ndarray, q: np.ndarray, n_scales: Sequence[int], solver: str) -> Iterator[np.ndarray]:
    if solver == "exact":  # the smaller grids are faces of the largest one's simplex
        yield best_weights(eta, q)
        return
    for size in n_scales:
        margin = (len(eta) - size) // 2
        face = slice(margin, margin + size)
        yield np.pad(ascend_weights(eta[face], q[face, face])[-1], margin)


def tune(
    pair: Pair,
    family: str,
    thetas: Sequence[float],
    n_scales: Sequence[int],
    n_bootstrap: int | None,
    seed: int,
    solver: str,
) -> tuple[Kernel, np.ndarray, np.ndarray]:
    """The (θ, K) of highest SNR at each layer, with its MMD² and variance."""
    centre, eigenvalues, axes = _pooled_pca(pair)
    ranks = {theta: [retained_rank(values, theta) for values in eigenvalues] for theta in sorted(thetas)}
    axes = axes[..., : max(ranks[max(thetas)])]
    coordinates, distances = (pair.x - centre) @ axes, Distances(pair)
    estimate, done = estimator(distances, n_bootstrap, seed), [0] * len(axes)
    candidates: list[list[_Candidate]] = [[] for _ in axes]
    for theta, rank in ranks.items():
        if family == "cosine":  # unit vectors change with θ, so nothing carries over
            estimate.distances = Distances(pair).add(_features(_leading(coordinates, [0] * len(rank), rank), family))
            sigma = [np.nan] * len(rank)
        else:
            sigma, done = distances.add(_leading(coordinates, done, rank)).medians(), rank
        for layer, (eta, q) in enumerate(zip(*estimate(_ladder(family, sigma, max(n_scales), axes)), strict=True)):
            candidates[layer] += [
                _Candidate(snr(w, eta, q), w @ eta, w @ q @ w, theta, rank[layer], sigma[layer], w)
                for w in _weightings(eta, q, n_scales, solver)
            ]
    _, mmd2, variance, *chosen, weights = zip(*(max(c, key=lambda c: c.snr) for c in candidates), strict=True)
    return (
        Kernel(family, chosen[0], chosen[1], chosen[2], np.array(weights), centre, axes),
        np.array(mmd2),
        np.array(variance),
    )


def kernel_statistics(
    x: Any, y: Any, *, kernel: str = "rbf_mixture", n_scales: int = 5, n_bootstrap: int | None = 100, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """η (scales,) and Q (scales, scales) of Eq. 16 for rows x (n, d) and y (m, d), with no PCA.

    The bandwidths are the pooled median distance times 2^k, narrowest first. `n_bootstrap=None` is B = ∞.
    """
    if kernel not in MIXTURES:
        raise unknown_name("mixture", kernel, MIXTURES)
    if min(len(x), len(y)) < 2:
        raise InputError(f"MMD² needs at least two points in each sample, not {len(x)} and {len(y)}.")
    pair = Pair(Sample("x", as_tensor(x)[None]), Sample("y", as_tensor(y)[None]))
    distances = Distances(pair).add(_features(pair.x, "rbf"))
    ladder = _ladder(MIXTURES[kernel], distances.medians(), check_scales(n_scales), pair.x)
    eta, q = estimator(distances, None if n_bootstrap is None else whole_number("n_bootstrap", n_bootstrap, 2), seed)(
        ladder
    )
    return eta[0], q[0]
