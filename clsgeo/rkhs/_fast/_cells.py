"""The cells of a separability study (Eq. 18): one pair of classes at a time, or all pairs of an untuned kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from scipy.stats import t as student_t
from torch import Tensor

from .._base import InputError
from ._kernels import LOG2_E, distance_factors, median_distance, unit_vectors
from ._mmd import estimator, permuted_mmd2
from ._samples import Pair, Sample, draw_counts, generator
from ._selection import LEAST_VARIANCE, MIXTURES, Kernel, tune

MEDIAN_SUBSAMPLE = 2000
STRIP, BAND = 1024, 512  # rows and columns of the Gram matrix that are held at once
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Settings:
    kernel: str
    thetas: Sequence[float]
    n_scales: Sequence[int]
    n_bootstrap: int | None
    n_permutations: int
    confidence: float | None
    solver: str
    cosine_pca: bool
    block_size: int | None
    seed: int

    @property
    def family(self) -> str:
        return MIXTURES.get(self.kernel) or self.kernel.removesuffix("_shared")

    @property
    def tuned(self) -> bool:
        return self.kernel in MIXTURES or self.cosine_pca


def _estimates(mmd2: np.ndarray, variance: np.ndarray) -> Columns:
    return {"mmd2": mmd2, "snr": mmd2 / np.sqrt(variance.clip(LEAST_VARIANCE))}


def _interval(mmd2: np.ndarray, variance: np.ndarray, units: np.ndarray | int, confidence: float) -> Columns:
    """Centred on the unbiased estimate, not on the resamples: they pair images with their own copies, and lie high."""
    sizes, position = np.unique(units, return_inverse=True)
    reach = student_t.ppf((1 + confidence) / 2, sizes - 1)[position] * np.sqrt(variance.clip(0))
    return {"ci_centre": mmd2, "ci_low": mmd2 - reach, "ci_high": mmd2 + reach}


def _evaluate(kernel: Kernel, parts: Sequence[Pair], s: Settings) -> list[np.ndarray]:
    """A fixed kernel's MMD², variance and permuted values, each averaged over the parts."""
    results = []
    for part in parts:
        distances = kernel.distances(part)
        eta, q = estimator(distances, s.n_bootstrap, s.seed)(kernel)
        permuted = permuted_mmd2(distances, kernel, s.n_permutations, s.seed) if s.n_permutations else eta
        results.append((eta[:, 0], q[:, 0, 0] / len(parts), permuted))
    return [np.mean(values, axis=0) for values in zip(*results, strict=True)]


def pair_cells(pair: Pair, s: Settings, shared_sigma: Sequence[float]) -> Columns:
    """One pair's row at each layer of its batch. `shared_sigma` is the bandwidth of an untuned kernel."""
    layers, _, width = pair.a.x.shape
    n_blocks = max(
        1, min(math.ceil(max(len(pair.a), len(pair.b)) / (s.block_size or math.inf)), pair.fewest_units // 2)
    )
    blocks = pair.split(n_blocks, s.seed) if n_blocks > 1 else [pair]
    grid = (s.family, s.thetas, s.n_scales, s.n_bootstrap, s.seed, s.solver)
    if not s.tuned:
        kernel = Kernel(s.family, [1.0] * layers, [width] * layers, shared_sigma, np.ones((layers, 1)))
        mmd2, variance, _ = held_out = _evaluate(kernel, blocks, s)
    elif n_blocks > 1:  # the first block tunes, and the others are held out
        kernel, mmd2, variance = tune(blocks[0], *grid)
        held_out, rest = _evaluate(kernel, blocks[1:], s), n_blocks - 1
        mmd2, variance = (mmd2 + rest * held_out[0]) / n_blocks, (variance + rest**2 * held_out[1]) / n_blocks**2
    else:
        kernel, mmd2, variance = tune(pair, *grid)
        if s.confidence or s.n_permutations:  # neither is valid on the images that chose the kernel
            tuning, testing = pair.split(2, s.seed)
            held_out = _evaluate(tune(tuning, *grid)[0], [testing], s)
    columns = _estimates(mmd2, variance) | {"n_blocks": np.full(layers, n_blocks)}
    columns |= {name: np.array(getattr(kernel, name)) for name in ("theta", "rank", "sigma", "weights")}
    if s.confidence:
        columns |= _interval(held_out[0], held_out[1], pair.fewest_units // (1 + s.tuned), s.confidence)
    if s.n_permutations:
        observed, permuted = held_out[2][:, :1], held_out[2][:, 1:]
        ties = 1e-5 * np.abs(held_out[2]).max(1, keepdims=True)  # rounding must not break a tie in our favour
        columns["p_value"] = (1 + (permuted >= observed - ties).sum(1)) / (1 + s.n_permutations)
    if not np.isfinite(columns["snr"]).all():
        raise InputError(f"The states of {pair.a.name!r} and {pair.b.name!r} overflow float32. Scale them down.")
    return columns


def pooled_median(layer: Sequence[np.ndarray]) -> float:
    """The shared bandwidth of one layer: the median distance in a fixed subsample of all classes' images."""
    starts = np.cumsum([0, *map(len, layer)])
    rows = np.sort(generator("median").permutation(starts[-1])[:MEDIAN_SUBSAMPLE])
    owners = np.searchsorted(starts, rows, side="right") - 1
    return median_distance(np.stack([layer[k][row - starts[k]] for k, row in zip(owners, rows, strict=True)]))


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
            gram = (right[rows] @ left.T).exp2_().sub_(typical)
            for k, part in zip(band, gram.split(widths, 1), strict=True):
                sums[k].index_add_(0, owner[rows], (part @ counts[k]).mul_(c[rows]))
        for k in reversed(band):
            n, later = len(samples[k]), sums[k][k:].cpu().double()
            own[k] = (later[0] - n * (1 - typical)) / (n * (n - 1))
            replicates = own[k] + own[k:] - 2 * later / (n * sizes[k:, None])
            mmd2[k, k:], variance[k, k:] = replicates[:, 0], replicates[:, 1:].var(1)
    return mmd2, variance


def all_cells(samples: Sequence[Sample], s: Settings, sigma: float) -> Columns:
    """Every pair's row at one layer, for an untuned kernel. The resamples are those that `pair_cells` would draw."""
    assert s.n_bootstrap
    draws = (draw_counts(generator("bootstrap", s.seed, k.name), len(k), s.n_bootstrap) for k in samples)
    counts = [torch.from_numpy(np.insert(c, 0, 1, axis=1)).to(samples[0].x) for c in draws]
    sums = _cosine_sums(samples, counts) if s.family == "cosine" else _gaussian_sums(samples, counts, sigma)
    i, j = np.triu_indices(len(samples), 1)
    mmd2, variance = (matrix.numpy()[i, j] for matrix in sums)
    if not np.isfinite(mmd2).all():
        raise InputError("The states overflow float32. Scale them down.")
    constants = {"n_blocks": 1, "theta": 1.0, "rank": samples[0].x.shape[2], "sigma": sigma}
    columns = _estimates(mmd2, variance) | {name: np.full(len(i), value) for name, value in constants.items()}
    if s.confidence:
        sizes = np.array([len(sample) for sample in samples])
        columns |= _interval(mmd2, variance, np.minimum(sizes[i], sizes[j]), s.confidence)
    return columns | {"weights": np.ones((len(i), 1))}
