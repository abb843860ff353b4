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
from .._pca import pca, retained_rank, spectrum
from .._samples import Pair, Sample
from .._selection import ascend_weights, best_weights, snr
from ._bootstrap import bootstrap
from ._closed_form import closed_form
from ._distances import Distances
from ._ladder import Ladder, ladder
from ._settings import Settings


def estimator(pair: Pair, s: Settings) -> Callable[[Distances, Ladder], tuple[np.ndarray, np.ndarray]]:
    """What gives η and Q of Eq. 16 for this pair."""
    if s.n_bootstrap is None:
        return closed_form
    return partial(bootstrap, counts=torch.from_numpy(pair.counts(s.n_bootstrap, s.seed).T.copy()).to(pair.a.x))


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
    centre: Tensor | None = None
    axes: Tensor | None = None

    def distances(self, pair: Pair) -> Distances:
        x = pair.x
        if self.axes is not None and self.centre is not None:
            x = (x - self.centre) @ _leading(self.axes, [0] * len(x), self.rank)
        return _distances(pair, x, self.kernel)

    def __call__(self, d2: Tensor) -> Tensor:
        k = _ladder(self.kernel, self.sigma, self.weights.shape[1], d2)(d2)
        return k if k.shape[1] == 1 else (k * d2.new_tensor(self.weights)[..., None, None]).sum(1, keepdim=True)


def _pooled_pca(pair: Pair) -> tuple[Tensor, Tensor, Tensor]:
    """The centre, eigenvalues and axes of the pooled sample."""
    a, b = pair.a, pair.b
    n, m, gap = len(a), len(b), b.mean - a.mean
    centre = a.mean + m / (n + m) * gap
    if n + m < gap.shape[-1]:
        return centre, *pca(pair.x)
    return centre, *spectrum(torch.baddbmm(a.scatter + b.scatter, gap.mT, gap, alpha=n * m / (n + m)))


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
    centre, eigenvalues, axes = _pooled_pca(pair)
    ranks = [[retained_rank(values, theta) for values in eigenvalues] for theta in s.thetas]
    axes = axes[..., : max(ranks[-1])]
    coordinates, distances = (pair.x - centre) @ axes, Distances(pair)
    estimate, done = estimator(pair, s), [0] * len(axes)
    records: list[list[tuple]] = [[] for _ in axes]
    for theta, rank in zip(s.thetas, ranks, strict=True):
        if s.kernel.profile:
            sigma, done = distances.add(_leading(coordinates, done, rank)).medians(), rank
        else:  # unit vectors change with θ, so nothing carries over
            distances, sigma = _distances(pair, _leading(coordinates, done, rank), s.kernel), [np.nan] * len(rank)
        etas, qs = estimate(distances, _ladder(s.kernel, sigma, max(s.n_scales), axes))
        for t, (eta, q) in enumerate(zip(etas, qs, strict=True)):
            for w in _weightings(eta, q, s):
                records[t].append((snr(w, eta, q), w @ eta, w @ q @ w, w, theta, rank[t], sigma[t]))
    best = (max(layer, key=lambda record: record[0]) for layer in records)
    _, mmd2, variance, weights, thetas, kept, sigmas = zip(*best, strict=True)
    return Choice(s.kernel, thetas, kept, sigmas, np.array(weights), centre, axes), np.array(mmd2), np.array(variance)


def kernel_statistics(
    x: Any, y: Any, *, kernel: str = "rbf_mixture", n_scales: int = 5, n_bootstrap: int | None = 100, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """η (scales,) and Q (scales, scales) of Eq. 16 for rows x (n, d) and y (m, d), with no PCA.

    The bandwidths are the pooled median distance times 2^k, narrowest first. `n_bootstrap=None` is B = ∞.
    """
    find_kernel(kernel, shared=False, cosine=False)
    check_sizes(x, y)
    s = Settings(kernel, [1], [n_scales], n_bootstrap, seed)
    pair = Pair(Sample("x", as_tensor(x)[None]), Sample("y", as_tensor(y)[None]))
    distances = _distances(pair, pair.x / magnitude(pair.x), s.kernel)
    [eta], [q] = estimator(pair, s)(distances, _ladder(s.kernel, distances.medians(), n_scales, pair.x))
    return eta, q
