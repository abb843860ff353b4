"""Kernels (Eq. 12, 13) and the median heuristic. Every kernel here is a function of a squared distance."""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._base import InputError

LOG2_E = math.log2(math.e)


def as_tensor(x: Any) -> Tensor:
    x = x if isinstance(x, Tensor) else torch.tensor(np.ascontiguousarray(x))
    return x if x.is_floating_point() else x.double()


def unit_vectors(x: Tensor) -> Tensor:
    """x / ‖x‖, and zero for a zero vector."""
    return x / x.norm(dim=-1, keepdim=True).clamp_min(torch.finfo(x.dtype).tiny)


def distance_factors(x: Tensor) -> tuple[Tensor, Tensor]:
    """Rows [−2x, ‖x‖², 1] and [x, 1, ‖x‖²]: one matrix product of the two gives all squared distances."""
    square = x.square().sum(-1, keepdim=True)
    one = torch.ones_like(square)
    return torch.cat([-2 * x, square, one], -1), torch.cat([x, one, square], -1)


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """‖x_i − y_j‖². Centring first keeps a large common mean from cancelling the digits that matter."""
    centre = y.mean(-2, keepdim=True)
    return (distance_factors(x - centre)[0] @ distance_factors(y - centre)[1].mT).clamp_min_(0)


def cosine_kernel(x: Any, y: Any) -> Tensor:
    """⟨x/‖x‖, y/‖y‖⟩ (Eq. 12), for rows x (n, d) and y (m, d): shape (n, m)."""
    return unit_vectors(as_tensor(x)) @ unit_vectors(as_tensor(y)).mT


def _in_bandwidths(x: Any, y: Any, sigma: float) -> Tensor:
    if not sigma > 0:
        raise InputError(f"The bandwidth must be positive, not {sigma}. Are all the points identical?")
    return squared_distances(as_tensor(x), as_tensor(y)) / sigma**2


def gaussian_kernel(x: Any, y: Any, sigma: float) -> Tensor:
    """exp(−‖x − y‖² / 2σ²) (one term of Eq. 13): shape (n, m)."""
    return torch.exp(-_in_bandwidths(x, y, sigma) / 2)


def laplace_kernel(x: Any, y: Any, sigma: float) -> Tensor:
    """exp(−‖x − y‖ / σ): shape (n, m)."""
    return torch.exp(-_in_bandwidths(x, y, sigma).sqrt())


def kernel_ladder(d2: Tensor, sigma: Tensor, family: str, n_scales: int) -> Tensor:
    """The kernels at bandwidths σ·2^k, k centred on 0, narrowest first: (layers, a, b) -> (layers, scales, a, b).

    Halving the bandwidth squares a Laplace kernel and raises a Gaussian to the fourth power, so one exp serves all.
    """
    if family == "cosine":  # between unit vectors the cosine is 1 − d²/2, and MMD ignores the constant
        return -0.5 * d2[:, None]
    ladder = d2.new_empty(len(d2), n_scales, *d2.shape[1:])
    widest = sigma[:, None, None] * 2 ** (n_scales // 2)
    if family == "laplace":
        torch.div(d2.clamp_min(0).sqrt_(), -widest / LOG2_E, out=ladder[:, -1]).exp2_()
    else:
        torch.mul(d2, -0.5 * LOG2_E / widest**2, out=ladder[:, -1]).clamp_max_(0).exp2_()
    for s in reversed(range(n_scales - 1)):
        torch.mul(ladder[:, s + 1], ladder[:, s + 1], out=ladder[:, s])
        if family == "rbf":
            ladder[:, s].mul_(ladder[:, s])
    return ladder


def coincident_pairs(x: Tensor) -> int:
    """How many pairs of rows are identical. Their distances by matrix product are only nearly zero."""
    rows = x.detach().cpu().contiguous().numpy()
    _, position, counts = np.unique(rows.sum(1), return_inverse=True, return_counts=True)
    copies = Counter(row.tobytes() for row in rows[counts[position] > 1])  # only rows with equal sums can be equal
    return sum(math.comb(count, 2) for count in copies.values())


def root_median(d2: Tensor, zeros: int) -> float:
    """The root of the median of `d2`, without its `zeros` smallest values. May reorder `d2`."""
    if zeros == len(d2):
        return 0.0
    low, high = (zeros + len(d2) - 1) // 2, (zeros + len(d2)) // 2
    if d2.device.type == "cpu":  # NumPy's selection is several times faster than torch's
        values = d2.numpy()
        values.partition(high)
        middle = values[high] if low == high else (values[:high].max() + values[high]) / 2
    else:
        middle = d2.sort().values[[low, high]].mean().item()
    return math.sqrt(max(float(middle), 0))


def median_distance(x: Any) -> float:
    """The median heuristic: the root of the median positive squared distance between rows of x (n, d)."""
    x = as_tensor(x)
    i, j = torch.triu_indices(len(x), len(x), 1).to(x.device)
    return root_median(squared_distances(x, x)[i, j], coincident_pairs(x))
