"""The PCAs of all θ are leading parts of one, and a pair's scatter is its classes' plus (nm / (n + m)) δδᵀ.

Here δ is the gap between their means. So lines 3-12 of Algorithm 1 need one eigendecomposition.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._kernels import Kernel, as_tensor, find_kernel, magnitude, unit_vectors
from .._mmd import check_sizes
from .._pca import retained_rank
from .._samples import Pair, Sample
from .._selection import ascend_weights, best_weights, snr
from ._bootstrap import Bootstrap
from ._closed_form import closed_form
from ._distances import Distances
from ._eigen import leading_spectrum
from ._ladder import Ladder, ladder
from ._products import product
from ._settings import Settings


def estimator(distances: Distances, s: Settings) -> Callable[[Distances, Ladder], tuple[np.ndarray, np.ndarray]]:
    """What gives η and Q of Eq. 16, for these distances or others between the same images."""
    return closed_form if s.n_bootstrap is None else Bootstrap(distances, s.n_bootstrap, s.seed)


def _leading(coordinates: Tensor, start: Sequence[int], stop: Sequence[int]) -> Tensor:
    """Columns start[l] to stop[l] of each layer l, padded with zeros to one shape."""
    index = torch.arange(min(start), max(stop), device=coordinates.device)
    chosen = coordinates[..., min(start) : max(stop)]
    if len(coordinates) == 1:
        return chosen
    return chosen * ((index >= index.new_tensor(start)[:, None]) & (index < index.new_tensor(stop)[:, None]))[:, None]


def _distances(pair: Pair, x: Tensor, kernel: Kernel) -> Distances:
    x = x if kernel.profile else unit_vectors(x)
    return Distances(pair).add(x - x.mean(1, keepdim=True))


def _ladder(kernel: Kernel, sigma: Sequence[float], n_scales: int, like: Tensor) -> Ladder:
    bandwidths = like.new_tensor([s if s > 0 else 1 for s in sigma])  # σ is 0 only if all distances are
    return partial(ladder, kernel=kernel, sigma=bandwidths, n_scales=n_scales)


@dataclass
class Choice:
    """A fully chosen kernel for each layer of a batch, which can be applied to other images."""

    kernel: Kernel
    theta: Sequence[float]
    rank: Sequence[int]
    sigma: Sequence[float]
    weights: np.ndarray  # (layers, scales)
    project: Callable[[Tensor], Tensor] | None = None  # onto at least `rank` axes

    def distances(self, pair: Pair) -> Distances:
        x = _leading(self.project(pair.x), [0] * len(self.rank), self.rank) if self.project else pair.x
        return _distances(pair, x, self.kernel)

    def __call__(self, d2: Tensor) -> Tensor:
        k = _ladder(self.kernel, self.sigma, self.weights.shape[1], d2)(d2)
        return k if k.shape[1] == 1 else (k * d2.new_tensor(self.weights)[..., None, None]).sum(1, keepdim=True)


def _pooled_pca(pair: Pair, thetas: Sequence[float]) -> tuple[list[list[int]], Tensor, Callable[[Tensor], Tensor]]:
    """Each θ's rank at each layer; the pair's coordinates on the largest θ's axes; and the projection onto these."""
    a, b = pair.a, pair.b
    n, m, gap = len(a), len(b), b.mean - a.mean
    centre = a.mean + m / (n + m) * gap
    x, few = pair.x - centre, n + m < gap.shape[-1]
    matrix = product(x, x) if few else (a.scatter + b.scatter).addcmul_(gap.mT, gap, value=n * m / (n + m))
    values, eigenvectors = leading_spectrum(matrix)
    ranks = [[retained_rank(layer, theta) for layer in values] for theta in thetas]
    vectors = eigenvectors(max(ranks[-1]))

    def project(z: Tensor) -> Tensor:
        axes = unit_vectors(vectors @ x) if few else vectors
        return product(z - centre, axes)

    # With few images XXᵀ is the smaller matrix. Its eigenvector u gives the axis Xᵀu, and the coordinates u√λ.
    return ranks, vectors.mT * values[:, None, : vectors.shape[1]].sqrt() if few else product(x, vectors), project


def _weightings(eta: np.ndarray, q: np.ndarray, s: Settings) -> Iterator[np.ndarray]:
    if s.solver == "exact":  # the smaller grids are faces of the largest one's simplex
        yield best_weights(eta, q)
        return
    for size in s.n_scales:
        margin = (len(eta) - size) // 2
        face = slice(margin, margin + size)
        yield np.pad(ascend_weights(eta[face], q[face, face])[-1], margin)


def tune(pair: Pair, s: Settings) -> tuple[Choice, np.ndarray, np.ndarray]:
    """The (θ, K) of highest SNR at each layer, with its MMD² and variance."""
    ranks, coordinates, project = _pooled_pca(pair, s.thetas)
    distances, done = Distances(pair), [0] * len(coordinates)
    estimate = estimator(distances, s)
    records: list[list[tuple]] = [[] for _ in done]
    for theta, rank in zip(s.thetas, ranks, strict=True):
        if s.kernel.profile:
            sigma, done = distances.add(_leading(coordinates, done, rank)).medians(), rank
        else:  # unit vectors change with θ, so nothing carries over
            distances, sigma = _distances(pair, _leading(coordinates, done, rank), s.kernel), [np.nan] * len(rank)
        etas, qs = estimate(distances, _ladder(s.kernel, sigma, max(s.n_scales), coordinates))
        for t, (eta, q) in enumerate(zip(etas, qs, strict=True)):
            for w in _weightings(eta, q, s):
                records[t].append((snr(w, eta, q), w @ eta, w @ q @ w, w, theta, rank[t], sigma[t]))
    best = (max(layer, key=lambda record: record[0]) for layer in records)
    _, mmd2, variance, weights, thetas, kept, sigmas = zip(*best, strict=True)
    return Choice(s.kernel, thetas, kept, sigmas, np.array(weights), project), np.array(mmd2), np.array(variance)


def kernel_statistics(
    x: Any, y: Any, *, kernel: str = "rbf_mixture", n_scales: int = 5, n_bootstrap: int | None = 100, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """η (scales,) and Q (scales, scales) of Eq. 16 for rows x (n, d) and y (m, d), with no PCA.

    The bandwidths are the pooled median distance times 2^k, narrowest first. `n_bootstrap=None` is B = ∞.
    """
    find_kernel(kernel, shared=False, cosine=False)
    check_sizes(x, y)
    s = Settings(kernel, [1], [n_scales], n_bootstrap, seed)
    pair = Pair(Sample("x", as_tensor(x).detach()[None]), Sample("y", as_tensor(y).detach()[None]))
    distances = _distances(pair, pair.x / magnitude(pair.x), s.kernel)
    [eta], [q] = estimator(distances, s)(distances, _ladder(s.kernel, distances.medians(), n_scales, pair.x))
    return eta, q
