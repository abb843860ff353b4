"""A Gram matrix is symmetric, and squared distances are sums over coordinates.

So only the tiles of the upper triangle are kept, each small enough for the CPU's cache, and a larger θ only adds its
new coordinates to them.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._base import stop_if_abandoned
from .._kernels import distance_factors, root_median
from .._samples import Pair
from ._ladder import Ladder
from ._products import product

CPU_TILE, GPU_TILE = 352, 1024
XX, XY, YY = range(3)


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


def wide(x: Tensor) -> Tensor:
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
                if pair.a.units is not None:
                    i, j = torch.from_numpy(np.argwhere(pair.units[rows, None] == pair.units[columns])).to(x.device).T
                    related = (i, j)
                elif rows == columns:
                    related = (diagonal := torch.arange(rows.stop - rows.start, device=x.device), diagonal)
                copies = 2 if row_side == column_side and rows != columns else 1
                self.tiles.append(Tile(rows, columns, row_side + column_side, copies, related))
                self.d2.append(x.new_zeros(len(x), rows.stop - rows.start, columns.stop - columns.start))

    def __iter__(self) -> Iterator[tuple[Tile, Tensor]]:
        for tile_and_distances in zip(self.tiles, self.d2, strict=True):
            stop_if_abandoned()
            yield tile_and_distances

    def add(self, coordinates: Tensor) -> "Distances":
        left, right = distance_factors(coordinates)
        for tile, d2 in self:
            d2 += product(left[:, tile.rows], right[:, tile.columns])
            if tile.rows == tile.columns:  # the Laplace kernel's root would magnify their rounding
                d2.diagonal(0, 1, 2).zero_()
        return self

    def kernels(self, ladder: Ladder) -> Iterator[tuple[Tile, Tensor]]:
        """Each tile's kernels, less a typical value. MMD ignores a constant, and float32 sums keep more digits."""
        typical = ladder(self.d2[0][:, :32, -32:]).mean((2, 3), keepdim=True)
        for tile, d2 in self:
            yield tile, ladder(d2).sub_(typical)

    def medians(self) -> list[float]:
        """The median heuristic, for each layer."""
        values = [_above_diagonal(d2) if tile.rows == tile.columns else d2.flatten(1) for tile, d2 in self]
        return [root_median(*layer) for layer in zip(torch.cat(values, 1), self.pair.coincident, strict=True)]
