"""With signs s = ±1 for the labels, the three block sums of Eq. 10 follow from sᵀKs, sᵀK1 and 1ᵀK1.

So all permutations are one matrix product with each tile.
"""

import numpy as np
import torch
from torch import Tensor

from ._distances import Distances, wide
from ._ladder import Ladder


def permuted_mmd2(distances: Distances, ladder: Ladder, n_permutations: int, seed: int) -> np.ndarray:
    """Eq. 10 for one kernel under the real labels, then under shuffled ones: (layers, 1 + n_permutations)."""
    pair, first = distances.pair, distances.d2[0]
    signs = torch.from_numpy(2 * pair.permutations(n_permutations, seed).T.astype(np.float32, order="C") - 1).to(first)
    quadratic, row_sums = wide(first.new_zeros(len(first), signs.shape[1])), first.new_zeros(len(first), len(signs))
    for tile, kernels in distances.kernels(ladder):
        k = kernels[:, 0]
        if tile.related:
            k[:, tile.related[0], tile.related[1]] = 0
        mirrored = tile.rows != tile.columns
        quadratic += (1 + mirrored) * wide((k @ signs[tile.columns]).mul_(signs[tile.rows]).sum(1))
        row_sums[:, tile.rows] += k.sum(2)
        row_sums[:, tile.columns] += mirrored * k.sum(1)

    def blocks(sks: Tensor, sk1: Tensor, total: Tensor | float) -> Tensor:
        return torch.stack([total + 2 * sk1 + sks, total - sks, total - 2 * sk1 + sks]).cpu()

    sums = blocks(quadratic, wide(row_sums @ signs), wide(row_sums).sum(1, keepdim=True))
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
    xx, xy, yy = sums / n_pairs[:, None]
    return (xx - 2 * xy + yy).numpy()
