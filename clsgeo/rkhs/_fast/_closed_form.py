"""A resample is an i.i.d. sample of the data, so Eq. 10 on it is a U-statistic with Hoeffding's exact covariance.

That has a first-order term from each block's row means, and a second-order one from the doubly centred blocks.
docs/method.md derives it, under "The closed-form covariance".
"""

import numpy as np
from torch import Tensor

from ._distances import XX, XY, YY, Distances, wide
from ._ladder import Ladder


def _covariance(g: Tensor) -> Tensor:
    g = g - g.mean(-1, keepdim=True)
    return g @ g.mT / g.shape[-1]


def _doubly_centred(products: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The covariance of a block's entries, less that of its row means and of its column means."""
    mean, size = rows.mean(-1, keepdim=True), rows.shape[-1] * columns.shape[-1]
    return products / size - mean @ mean.mT - _covariance(rows) - _covariance(columns)


def closed_form(distances: Distances, ladder: Ladder) -> tuple[np.ndarray, np.ndarray]:
    """η and Q of Eq. 16 at each layer, for B = ∞."""
    n, m, first = len(distances.pair.a), len(distances.pair.b), distances.d2[0]
    layers, scales = ladder(first[:, :1, :1]).shape[:2]
    row_sums = wide(first.new_zeros(2, layers, scales, n + m))  # of each image, over a and over b
    products, trace = row_sums.new_zeros(3, layers, scales, scales), row_sums.new_zeros(3, layers, scales)
    for tile, k in distances.kernels(ladder):
        row_sums[int(tile.block != XX), ..., tile.rows] += wide(k.sum(-1))
        if tile.rows == tile.columns:
            trace[tile.block] += wide(k.diagonal(0, -2, -1).sum(-1))
        else:
            row_sums[int(tile.block == YY), ..., tile.columns] += wide(k.sum(-2))
        by_row = k.transpose(1, 2)
        products[tile.block] += tile.copies * wide((by_row @ by_row.mT).sum(1))
    (xx, yx), (xy, yy) = (row_sums[0] / n).split([n, m], -1), (row_sums[1] / m).split([n, m], -1)
    eta = (xx.sum(-1) - trace[XX] / n) / (n - 1) + (yy.sum(-1) - trace[YY] / m) / (m - 1) - 2 * xy.mean(-1)
    q = (
        4 / n * _covariance(xx - xy)
        + 4 / m * _covariance(yy - yx)
        + 2 / (n * (n - 1)) * _doubly_centred(products[XX], xx, xx)
        + 2 / (m * (m - 1)) * _doubly_centred(products[YY], yy, yy)
        + 4 / (n * m) * _doubly_centred(products[XY], xy, yx)
    )
    return eta.cpu().numpy(), q.cpu().numpy()
