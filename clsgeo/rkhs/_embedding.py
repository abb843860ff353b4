"""One class's kernel mean embedding at one layer, evaluated at queries (Eq. 7, 19; Algorithm 1, lines 15-16)."""

from typing import NamedTuple

import torch
from torch import Tensor

from ._kernels import distance_factors, kernel_ladder, median_distance, unit_vectors
from ._pca import pca, retained_rank

ROWS = 256  # of the Gram matrix at a time, so that its ladder of kernels stays in the CPU's cache


class Embedding(NamedTuple):
    centre: Tensor  # (d,)
    axes: Tensor  # (d, rank); empty without PCA
    points: Tensor  # (n, rank): the references, as the kernel sees them
    sigma: Tensor  # the median distance between them

    def project(self, z: Tensor) -> Tensor:
        return (z - self.centre) @ self.axes if self.axes.numel() else z - self.centre


def fit(x: Tensor, family: str, thetas: list[float | None]) -> list[Embedding]:
    """The embedding of references x (n, d) for each θ. None means no PCA."""
    variances, axes = pca(x) if any(thetas) else (x[:0], x[:0])
    embeddings = []
    for theta in thetas:
        centre = x.mean(0) if theta or family != "cosine" else torch.zeros_like(x[0])
        kept = axes[:, : retained_rank(variances, theta)].contiguous() if theta else x.new_empty(0)
        points = Embedding(centre, kept, x, x).project(x)
        if family == "cosine":
            embeddings.append(Embedding(centre, kept, unit_vectors(points), x.new_ones(())))
        else:
            embeddings.append(Embedding(centre, kept, points, x.new_tensor(median_distance(points))))
    return embeddings


def similarities(embedding: Embedding, z: Tensor, family: str, n_scales: int, residual: bool) -> Tensor:
    """K(x_i, π z) for queries z (q, d): shape (q, n). The mean of a row is the score of Eq. 19.

    With `residual`, z's squared distance from the PCA subspace is added back to each squared distance.
    """
    projected = embedding.project(z)
    if family == "cosine":
        return unit_vectors(projected) @ embedding.points.T
    d2 = distance_factors(projected)[0] @ distance_factors(embedding.points)[1].T
    if residual:
        d2 += ((z - embedding.centre).square().sum(1) - projected.square().sum(1)).clamp_min(0)[:, None]
    for rows in d2.split(ROWS):
        torch.mean(kernel_ladder(rows[None], embedding.sigma[None], family, n_scales)[0], 0, out=rows)
    return d2


def conformal_p_values(scores: Tensor, calibration: Tensor) -> Tensor:
    """The share of a class's held-out members that score no higher than each query, counting the query as one."""
    return (1 + torch.searchsorted(calibration.sort().values, scores.contiguous(), right=True)).double() / (
        1 + len(calibration)
    )
