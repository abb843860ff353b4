"""A resample that draws image i c_i times has block sums cᵀKc, less Σ c_i K_ii for the pairs of a draw with itself.

So all resamples, at all bandwidths, are one matrix product with each tile.
"""

import numpy as np
import torch
from torch import Tensor

from ._distances import Distances, wide
from ._ladder import Ladder
from ._products import product


class Bootstrap:
    """η and Q of Eq. 16 at each layer, over one pair's resamples."""

    def __init__(self, distances: Distances, n_bootstrap: int, seed: int) -> None:
        counts = distances.pair.counts(n_bootstrap, seed).T  # the first row is the sample itself
        self.counts = torch.from_numpy(counts.copy()).to(distances.d2[0])
        self.n_pairs = np.zeros((3, 1, 1, len(counts)))  # n(n − 1), nm and m(m − 1) when there are no units
        for tile in distances.tiles:
            pairs = counts[:, tile.rows].sum(1) * counts[:, tile.columns].sum(1)
            if tile.related:
                pairs -= counts[:, tile.rows][:, tile.related[0].cpu().numpy()].sum(1)
            self.n_pairs[tile.block] += tile.copies * pairs

    def __call__(self, distances: Distances, ladder: Ladder) -> tuple[np.ndarray, np.ndarray]:
        blocks: list[list[Tensor]] = [[], [], []]
        for tile, k in distances.kernels(ladder):
            rows = self.counts[:, tile.rows]
            products = product(self.counts[None, :, tile.columns], k.view(1, -1, k.shape[3]))
            sums = wide(products.view(len(rows), *k.shape[:3]).mul_(rows[:, None, None]).sum(-1)).movedim(0, -1)
            if tile.related:
                i, j = tile.related
                sums -= wide((k[..., i, j] if distances.pair.a.units else k.diagonal(0, 2, 3)) @ rows[:, i].T)
            blocks[tile.block].append(tile.copies * sums)
        xx, xy, yy = torch.stack([torch.stack(block).sum(0) for block in blocks]).cpu().numpy() / self.n_pairs
        estimates = xx - 2 * xy + yy
        deviations = estimates[..., 1:] - estimates[..., 1:].mean(-1, keepdims=True)
        return estimates[..., 0], deviations @ deviations.mT / (deviations.shape[-1] - 1)
