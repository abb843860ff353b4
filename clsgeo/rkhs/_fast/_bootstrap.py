"""A resample that draws image i c_i times has block sums cᵀKc, less Σ c_i K_ii for the pairs of a draw with itself.

So all resamples, at all bandwidths, are one matrix product with each tile.
"""

import numpy as np
import torch
from torch import Tensor

from ._distances import SIGNS, Distances, wide
from ._ladder import Ladder


def _count_pairs(distances: Distances, counts: Tensor) -> Tensor:
    """The block sums for a kernel of ones: n(n − 1), nm and m(m − 1) when there are no units."""
    total = counts.new_zeros(3, 1, 1, len(counts))
    for tile in distances.tiles:
        pairs = counts[:, tile.rows].sum(1) * counts[:, tile.columns].sum(1)
        if tile.related:
            pairs -= counts[:, tile.rows][:, tile.related[0].cpu()].sum(1)
        total[tile.block] += tile.copies * pairs
    return total


def bootstrap(distances: Distances, ladder: Ladder, counts: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """η and Q of Eq. 16 at each layer, for counts (1 + B, images) whose first row is the sample itself."""
    blocks: list[list[Tensor]] = [[], [], []]
    for tile, k in distances.kernels(ladder):
        rows = counts[:, tile.rows]
        products = counts[:, tile.columns] @ k.flatten(0, 2).T
        sums = wide(products.view(len(rows), *k.shape[:3]).mul_(rows[:, None, None]).sum(-1)).movedim(0, -1)
        if tile.related:
            i, j = tile.related
            sums -= wide(k[..., i, j] @ rows[:, i].T)
        blocks[tile.block].append(tile.copies * sums)
    means = torch.stack([torch.stack(b).sum(0) for b in blocks]).cpu() / _count_pairs(distances, counts.cpu().double())
    estimates = torch.einsum("k,klsb->lsb", SIGNS, means)
    deviations = estimates[..., 1:] - estimates[..., 1:].mean(-1, keepdim=True)
    return estimates[..., 0].numpy(), (deviations @ deviations.mT).numpy() / (deviations.shape[-1] - 1)
