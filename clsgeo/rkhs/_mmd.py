"""The unbiased MMD² (Eq. 10), its bootstrap covariance, and its permutations.

The pooled Gram matrix is handled in tiles of its upper triangle: half the work, and it stays in the CPU's cache.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._base import InputError
from ._kernels import as_tensor, distance_factors, root_median
from ._samples import Pair

CPU_TILE, GPU_TILE = 352, 1024
XX, XY, YY = range(3)
SIGNS = torch.tensor([1.0, -2.0, 1.0], dtype=torch.float64)
Ladder = Callable[[Tensor], Tensor]  # squared distances (layers, a, b) -> kernels (layers, scales, a, b)


def mmd2(x: Any, y: Any, kernel: Callable[[Any, Any], Any]) -> float:
    """The unbiased estimate of MMD² between rows x (n, d) and y (m, d) (Eq. 10). It can be negative."""
    n, m = len(x), len(y)
    if min(n, m) < 2:
        raise InputError(f"MMD² needs at least two points in each sample, not {n} and {m}.")
    xx, yy, xy = (as_tensor(kernel(a, b)).cpu().double() for a, b in [(x, x), (y, y), (x, y)])
    return float((xx.sum() - xx.trace()) / (n * (n - 1)) + (yy.sum() - yy.trace()) / (m * (m - 1)) - 2 * xy.mean())


class Tile(NamedTuple):
    rows: slice
    columns: slice
    block: int
    copies: int  # 2 if its mirror image lies in the same block
    related: tuple[Tensor, Tensor] | None  # entries whose two images share a unit, the diagonal included


@cache
def _upper_triangle(size: int, device: torch.device) -> Tensor:
    i, j = torch.triu_indices(size, size, 1)
    return (i * size + j).to(device)


def _above_diagonal(d2: Tensor) -> Tensor:
    return d2.flatten(1).gather(1, _upper_triangle(d2.shape[1], d2.device).expand(len(d2), -1))


def _wide(x: Tensor) -> Tensor:
    """Sums are kept in float64, which MPS lacks."""
    return (x.cpu() if x.device.type == "mps" else x).double()


class Distances:
    """The squared distances within a pooled pair, built up from any number of groups of coordinates."""

    def __init__(self, pair: Pair) -> None:
        self.pair, n, m, x = pair, len(pair.a), len(pair.b), pair.a.x
        size = CPU_TILE if x.device.type == "cpu" else GPU_TILE
        edges = [np.linspace(lo, hi, math.ceil((hi - lo) / size) + 1).astype(int) for lo, hi in [(0, n), (n, n + m)]]
        spans = [(slice(lo, hi), side) for side in (0, 1) for lo, hi in pairwise(edges[side])]
        self.tiles, self.d2 = [], []
        for k, (rows, row_side) in enumerate(spans):
            for columns, column_side in spans[k:]:
                related = None
                if rows == columns or pair.a.units is not None:
                    i, j = torch.from_numpy(np.argwhere(pair.units[rows, None] == pair.units[columns])).to(x.device).T
                    related = (i, j)
                copies = 2 if row_side == column_side and rows != columns else 1
                self.tiles.append(Tile(rows, columns, row_side + column_side, copies, related))
                self.d2.append(x.new_zeros(len(x), rows.stop - rows.start, columns.stop - columns.start))

    def add(self, coordinates: Tensor) -> "Distances":
        """Squared distances are sums over coordinates, so a larger θ only adds its new columns."""
        left, right = distance_factors(coordinates)
        for tile, d2 in zip(self.tiles, self.d2, strict=True):
            d2.baddbmm_(left[:, tile.rows], right[:, tile.columns].mT)
        return self

    def kernels(self, ladder: Ladder) -> Iterator[tuple[Tile, Tensor]]:
        """Each tile's kernels, less a typical value. MMD ignores a constant, and float32 sums keep more digits."""
        typical = ladder(self.d2[0][:, :32, -32:]).mean((2, 3), keepdim=True)
        for tile, d2 in zip(self.tiles, self.d2, strict=True):
            yield tile, ladder(d2).sub_(typical)

    def medians(self) -> list[float]:
        """The median heuristic, for each layer."""
        values = [
            _above_diagonal(d2) if tile.rows == tile.columns else d2.flatten(1)
            for tile, d2 in zip(self.tiles, self.d2, strict=True)
        ]
        return [root_median(*layer) for layer in zip(torch.cat(values, 1), self.pair.coincident, strict=True)]


class Bootstrap:
    """η and Q of Eq. 16, from resamples. A resample's sums are quadratic forms cᵀKc in its counts c."""

    def __init__(self, distances: Distances, n_bootstrap: int, seed: int) -> None:
        self.distances = distances
        self.counts = torch.from_numpy(distances.pair.counts(n_bootstrap, seed).T.copy()).to(distances.d2[0])
        self.n_pairs = self._count_pairs()

    def _count_pairs(self) -> Tensor:
        """What `_sums` gives for a kernel of ones: n(n − 1), nm and m(m − 1) when there are no units."""
        counts = self.counts.T.cpu().double()
        total = counts.new_zeros(3, 1, 1, counts.shape[1])
        for tile in self.distances.tiles:
            pairs = counts[tile.rows].sum(0) * counts[tile.columns].sum(0)
            if tile.related:
                pairs -= counts[tile.rows][tile.related[0].cpu()].sum(0)
            total[tile.block] += tile.copies * pairs
        return total

    def _sums(self, ladder: Ladder) -> Tensor:
        """For each block, the sum over pairs of distinct draws: (3, layers, scales, 1 + B)."""
        total: list[Any] = [0, 0, 0]
        for tile, k in self.distances.kernels(ladder):
            rows = self.counts[:, tile.rows]
            products = self.counts[:, tile.columns] @ k.flatten(0, 2).T  # all scales and resamples in one product
            sums = _wide(products.view(len(rows), *k.shape[:3]).mul_(rows[:, None, None]).sum(-1)).movedim(0, -1)
            if tile.related:
                i, j = tile.related
                sums -= _wide(k[..., i, j] @ rows[:, i].T)
            total[tile.block] = total[tile.block] + tile.copies * sums
        return torch.stack(total).cpu()

    def __call__(self, ladder: Ladder) -> tuple[np.ndarray, np.ndarray]:
        means = self._sums(ladder) / self.n_pairs
        estimates = torch.einsum("k,klsb->lsb", SIGNS, means)
        deviations = estimates[..., 1:] - estimates[..., 1:].mean(-1, keepdim=True)
        return estimates[..., 0].numpy(), (deviations @ deviations.mT).numpy() / (deviations.shape[-1] - 1)


class ClosedForm:
    """η and Q of Eq. 16 at B = ∞.

    A resample is an i.i.d. sample of the data, so Eq. 10 on it is a U-statistic with Hoeffding's exact covariance:
    a first-order term from each block's row means, and a second-order one from the doubly centred blocks.
    """

    def __init__(self, distances: Distances) -> None:
        self.distances = distances

    def __call__(self, ladder: Ladder) -> tuple[np.ndarray, np.ndarray]:
        n, m = len(self.distances.pair.a), len(self.distances.pair.b)
        first = self.distances.d2[0]
        layers, scales = ladder(first[:, :1, :1]).shape[:2]
        row_sums = _wide(first.new_zeros(2, layers, scales, n + m))  # of each image, over a and over b
        products, trace = row_sums.new_zeros(3, layers, scales, scales), row_sums.new_zeros(3, layers, scales)
        for tile, k in self.distances.kernels(ladder):
            row_sums[int(tile.block != XX), ..., tile.rows] += _wide(k.sum(-1))
            if tile.rows == tile.columns:
                trace[tile.block] += _wide(k.diagonal(0, -2, -1).sum(-1))
            else:
                row_sums[int(tile.block == YY), ..., tile.columns] += _wide(k.sum(-2))
            by_row = k.transpose(1, 2)
            products[tile.block] += tile.copies * _wide((by_row @ by_row.mT).sum(1))
        xx, yx, xy, yy = (
            row_sums[0, ..., :n] / n,
            row_sums[0, ..., n:] / n,
            row_sums[1, ..., :n] / m,
            row_sums[1, ..., n:] / m,
        )

        def covariance(g: Tensor) -> Tensor:
            g = g - g.mean(-1, keepdim=True)
            return g @ g.mT / g.shape[-1]

        def doubly_centred(block: int, rows: Tensor, columns: Tensor) -> Tensor:
            mean, size = rows.mean(-1, keepdim=True), rows.shape[-1] * columns.shape[-1]
            return products[block] / size - covariance(rows) - covariance(columns) - mean @ mean.mT

        eta = (
            (n * xx.sum(-1) - trace[XX]) / (n * (n - 1))
            + (m * yy.sum(-1) - trace[YY]) / (m * (m - 1))
            - 2 * xy.mean(-1)
        )
        q = (
            4 / n * covariance(xx - xy)
            + 4 / m * covariance(yy - yx)
            + 2 / (n * (n - 1)) * doubly_centred(XX, xx, xx)
            + 2 / (m * (m - 1)) * doubly_centred(YY, yy, yy)
            + 4 / (n * m) * doubly_centred(XY, xy, yx)
        )
        return eta.cpu().numpy(), q.cpu().numpy()


def estimator(distances: Distances, n_bootstrap: int | None, seed: int) -> Bootstrap | ClosedForm:
    return ClosedForm(distances) if n_bootstrap is None else Bootstrap(distances, n_bootstrap, seed)


def permuted_mmd2(distances: Distances, ladder: Ladder, n_permutations: int, seed: int) -> np.ndarray:
    """Eq. 10 for one kernel under the real labels, then under shuffled ones: (layers, 1 + n_permutations).

    With signs s = ±1 for the labels, the three block sums follow from sᵀKs, sᵀK1 and 1ᵀK1.
    """
    pair, first = distances.pair, distances.d2[0]
    signs = torch.from_numpy(2 * pair.permutations(n_permutations, seed).T.astype(np.float32, order="C") - 1).to(first)
    quadratic, row_sums = _wide(first.new_zeros(len(first), signs.shape[1])), first.new_zeros(len(first), len(signs))
    for tile, kernels in distances.kernels(ladder):
        k = kernels[:, 0]
        if tile.related:
            k[:, tile.related[0], tile.related[1]] = 0
        mirrored = tile.rows != tile.columns
        quadratic += (1 + mirrored) * _wide((k @ signs[tile.columns]).mul_(signs[tile.rows]).sum(1))
        row_sums[:, tile.rows] += k.sum(2)
        row_sums[:, tile.columns] += mirrored * k.sum(1)

    def blocks(sks: Tensor, sk1: Tensor, total: Tensor | float) -> Tensor:
        return torch.stack([total + 2 * sk1 + sks, total - sks, total - 2 * sk1 + sks]).cpu()

    sums = blocks(quadratic, _wide(row_sums @ signs), _wide(row_sums).sum(1, keepdim=True))
    # The same for a kernel that is 1 between images of different units counts the pairs.
    sizes, by_unit = torch.from_numpy(np.bincount(pair.units)).float(), signs.cpu()
    if len(sizes) < len(signs):
        by_unit = torch.zeros(len(sizes), signs.shape[1]).index_add_(0, torch.from_numpy(pair.units), by_unit.float())
    balance = by_unit.sum(0).double()
    n_pairs = blocks(
        balance**2 - by_unit.square().sum(0),
        balance * len(signs) - sizes @ by_unit.float(),
        len(signs) ** 2 - float(sizes.square().sum()),
    )
    return torch.einsum("k,klp->lp", SIGNS, sums / n_pairs[:, None]).numpy()
