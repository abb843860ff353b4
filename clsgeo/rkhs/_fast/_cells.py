"""Estimates on disjoint blocks are independent: their mean is unbiased, and its variance is theirs over their number.

That gives the cells of a study (Eq. 18) in linear time, and held-out images for intervals and p-values.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from .._samples import Pair, Sample, check_draws
from ._all_pairs import all_pairs
from ._permutations import permuted_mmd2
from ._settings import Columns, Settings, estimates, interval
from ._tuning import Choice, estimator, tune


def _evaluate(kernel: Choice, parts: Sequence[Pair], s: Settings) -> list[np.ndarray]:
    """A fixed kernel's MMD², variance and permuted values, each averaged over the parts."""
    results = []
    for part in parts:
        distances = kernel.distances(part)
        eta, q = estimator(distances, s)(distances, kernel)
        permuted = permuted_mmd2(distances, kernel, s.n_permutations, s.seed) if s.n_permutations else eta
        results.append((eta[:, 0], q[:, 0, 0] / len(parts), permuted))
    return [np.mean(values, axis=0) for values in zip(*results, strict=True)]


def _one_pair(pair: Pair, s: Settings, shared_sigma: Sequence[float]) -> Columns:
    """One pair's row at each layer of its batch. `shared_sigma` is the bandwidth of an untuned kernel."""
    layers, _, width = pair.a.x.shape
    wanted = math.ceil(max(len(pair.a), len(pair.b)) / (s.block_size or math.inf))
    n_blocks = max(1, min(wanted, pair.fewest_units // 2))
    blocks = pair.split(n_blocks, s.seed) if n_blocks > 1 else [pair]
    check_draws("n_permutations", s.n_permutations, len(blocks[0].units))  # before any time goes on tuning
    if not s.tuned:
        kernel = Choice(s.kernel, [1.0] * layers, [width] * layers, shared_sigma, np.ones((layers, 1)))
        mmd2, variance, _ = held_out = _evaluate(kernel, blocks, s)
    elif n_blocks > 1:  # the first block tunes, and the others are held out
        kernel, mmd2, variance = tune(blocks[0], s)
        held_out, rest = _evaluate(kernel, blocks[1:], s), n_blocks - 1
        mmd2, variance = (mmd2 + rest * held_out[0]) / n_blocks, (variance + rest**2 * held_out[1]) / n_blocks**2
    else:
        kernel, mmd2, variance = tune(pair, s)
        if s.confidence or s.n_permutations:  # neither is valid on the images that chose the kernel
            tuning, testing = pair.split(2, s.seed)
            held_out = _evaluate(tune(tuning, s)[0], [testing], s)
    columns = estimates(mmd2, variance) | {"n_blocks": np.full(layers, n_blocks)}
    columns |= {name: np.array(getattr(kernel, name)) for name in ("theta", "rank", "sigma", "weights")}
    if s.confidence:
        columns |= interval(held_out[0], held_out[1], pair.fewest_units // (1 + s.tuned), s.confidence)
    if s.n_permutations:
        observed, permuted = held_out[2][:, :1], held_out[2][:, 1:]
        ties = 1e-5 * np.abs(held_out[2]).max(1, keepdims=True)  # rounding must not break a tie in our favour
        columns["p_value"] = (1 + (permuted >= observed - ties).sum(1)) / (1 + s.n_permutations)
    return columns


def cells(
    samples: Mapping[int, Sample], pairs: Sequence[tuple[int, int]] | None, s: Settings, shared_sigma: Sequence[float]
) -> Columns:
    """A row for each of `pairs` at each layer of the samples, with the columns `a` and `b`. None is every pair."""
    if pairs is None:
        a, b = np.triu_indices(len(samples), 1)
        return all_pairs(list(samples.values()), s, shared_sigma[0]) | {"a": a, "b": b}
    rows = [_one_pair(Pair(samples[a], samples[b]), s, shared_sigma) for a, b in pairs]
    a, b = np.repeat(pairs, len(shared_sigma), axis=0).T
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]} | {"a": a, "b": b}
