"""Under one shared kernel, MMD² = ‖μ_a‖² + ‖μ_b‖² − 2⟨μ_a, μ_b⟩, and each class's terms serve all its pairs."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from ..._base import stop_if_abandoned
from .._kernels import distance_factors, unit_vectors
from .._samples import Sample
from ._ladder import LOG2_E
from ._settings import Columns, Settings, estimates, interval

STRIP, BAND = 1024, 512  # rows and columns of the Gram matrix that are held at once


def _cosine_sums(samples: Sequence[Sample], counts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """MMD² and its variance for all pairs. A class's cosine embedding is just the mean of its unit vectors."""
    means = torch.empty(counts[0].shape[1], len(samples), samples[0].x.shape[2], dtype=torch.float64)
    own = torch.empty(means.shape[:2], dtype=torch.float64)
    for k, (sample, c) in enumerate(zip(samples, counts, strict=True)):
        u, n, c = unit_vectors(sample.x[0].cpu().double()), len(sample), c.cpu().double()
        means[:, k] = c.T @ u / n
        own[:, k] = (n * means[:, k].square().sum(1) - u.square().sum(1) @ c / n) / (n - 1)
    replicates = (within[:, None] + within - 2 * mean @ mean.T for within, mean in zip(own, means, strict=True))
    mmd2, first, second = next(replicates), own.new_zeros(()), own.new_zeros(())
    for replicate in replicates:
        stop_if_abandoned()
        first, second = first + replicate.sub_(mmd2), second + replicate.square_()
    return mmd2, (second - first**2 / (len(own) - 1)) / (len(own) - 2)


def _gaussian_sums(samples: Sequence[Sample], counts: Sequence[Tensor], sigma: float) -> tuple[Tensor, Tensor]:
    """MMD² and its variance for all pairs, from the block sums of one Gram matrix, a strip at a time."""
    x = torch.cat([sample.x[0] for sample in samples])
    x = x.sub_(x.mean(0)).mul_(math.sqrt(LOG2_E / 2) / (sigma or 1))
    right, c = distance_factors(x)[1].neg_(), torch.cat(list(counts))
    sizes = torch.tensor([len(sample) for sample in samples])
    owner, starts = torch.repeat_interleave(sizes).to(x.device), sizes.cumsum(0) - sizes
    typical = math.exp(-0.5) if sigma else 1  # taken off every entry, to keep digits
    own = torch.zeros(len(samples), c.shape[1], dtype=torch.float64)
    mmd2, variance = own.new_zeros(len(own), len(own)), own.new_zeros(len(own), len(own))
    for _, members in groupby(reversed(range(len(samples))), lambda k: int(starts[k]) // BAND):
        band = sorted(members)  # small classes share a product: a narrow one runs far below the machine's rate
        start, widths = int(starts[band[0]]), sizes[band].tolist()
        left, sums = distance_factors(x[start : start + sum(widths)])[0], {k: x.new_zeros(own.shape) for k in band}
        for rows in (slice(lo, lo + STRIP) for lo in range(start, len(x), STRIP)):
            stop_if_abandoned()
            gram = (right[rows] @ left.T).exp2_().sub_(typical)
            for k, part in zip(band, gram.split(widths, 1), strict=True):
                sums[k].index_add_(0, owner[rows], (part @ counts[k]).mul_(c[rows]))
        for k in reversed(band):
            n, later = len(samples[k]), sums[k][k:].cpu().double()
            own[k] = (later[0] - n * (1 - typical)) / (n * (n - 1))
            replicates = own[k] + own[k:] - 2 * later / (n * sizes[k:, None])
            mmd2[k, k:], variance[k, k:] = replicates[:, 0], replicates[:, 1:].var(1)
    return mmd2, variance


def all_pairs(samples: Sequence[Sample], s: Settings, sigma: float) -> Columns:
    """Every pair's row at one layer. The resamples are those that each pair would draw alone."""
    assert s.n_bootstrap
    counts = [torch.from_numpy(np.insert(k.counts(s.n_bootstrap, s.seed), 0, 1, axis=1)).to(k.x) for k in samples]
    sums = _gaussian_sums(samples, counts, sigma) if s.kernel.profile else _cosine_sums(samples, counts)
    i, j = np.triu_indices(len(samples), 1)
    mmd2, variance = (matrix.numpy()[i, j] for matrix in sums)
    constants = {"n_blocks": 1, "theta": 1.0, "rank": samples[0].x.shape[2], "sigma": sigma}
    columns = estimates(mmd2, variance) | {name: np.full(len(i), value) for name, value in constants.items()}
    if s.confidence:
        sizes = np.array([len(sample) for sample in samples])
        columns |= interval(mmd2, variance, np.minimum(sizes[i], sizes[j]), s.confidence)
    return columns | {"weights": np.ones((len(i), 1))}
