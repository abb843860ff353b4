"""One class's kernel mean embedding at one layer, evaluated at queries (Eq. 7, 19; Algorithm 1, lines 15-16)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._fast import mixture_in_place
from ._kernels import Kernel, distance_factors, magnitude, median_distance, unit_vectors
from ._pca import check_theta, pca, retained_rank


class Embedding(NamedTuple):
    centre: Tensor  # (d,)
    axes: Tensor  # (d, rank); empty without PCA
    points: Tensor  # (n, rank): the references, as the kernel sees them
    sigma: Tensor  # the median distance between them

    @staticmethod
    def fit(x: Tensor, kernel: Kernel, thetas: Sequence[float | None]) -> Iterator["Embedding"]:
        """The embedding of references x (n, d) for each θ. None means no PCA."""
        thetas = [None if theta is None else check_theta(theta) for theta in thetas]
        variances, axes = pca(x / magnitude(x)) if any(thetas) else (x[:0], x[:0])
        for theta in thetas:
            centre = x.mean(0) if theta or kernel.profile else torch.zeros_like(x[0])
            kept = axes[:, : retained_rank(variances, theta)].contiguous() if theta else x.new_empty(0)
            points = Embedding(centre, kept, x, x).project(x)
            if kernel.profile:
                yield Embedding(centre, kept, points, x.new_tensor(median_distance(points)))
            else:
                yield Embedding(centre, kept, unit_vectors(points), x.new_ones(()))

    def project(self, z: Tensor) -> Tensor:
        return (z - self.centre) @ self.axes if self.axes.numel() else z - self.centre

    def similarities(self, z: Tensor, kernel: Kernel, n_scales: int, residual: bool) -> Tensor:
        """K(x_i, π z) for queries z (q, d): shape (q, n). The mean of a row is the score of Eq. 19.

        With `residual`, z's squared distance from the PCA subspace is added back to each squared distance.
        """
        projected = self.project(z)
        if not kernel.profile:
            return unit_vectors(projected) @ self.points.T
        unit = magnitude(self.sigma)
        d2 = distance_factors(projected := projected / unit)[0] @ distance_factors(self.points / unit)[1].T
        if residual:
            d2 += (((z - self.centre) / unit).square().sum(1) - projected.square().sum(1)).clamp_min(0)[:, None]
        return mixture_in_place(d2, kernel, self.sigma / unit, n_scales)

    def cosine_score(self, z: Tensor) -> Tensor:
        """Eq. 19 is linear under the cosine, so the references' mean direction is enough."""
        # In early layers all cosines are nearly 1, and float32 sums would blur their order.
        query, points = (unit_vectors(x.cpu().double()) for x in (self.project(z), self.points))
        return query @ points.mean(0)

    def holds_any(self, z: Tensor, kernel: Kernel) -> bool:
        """Whether some row of z is one of the references, to within rounding."""
        points = self.project(z) if kernel.profile else unit_vectors(self.project(z))
        return bool(torch.cdist(points.cpu().double(), self.points.cpu().double()).min() < 1e-5 * float(self.sigma))
