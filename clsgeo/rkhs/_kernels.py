"""Kernels (Eq. 12, 13) and the median heuristic."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._base import InputError, unknown_name, whole_number


def gaussian(d2: Any, sigma: Any, xp: Any = torch) -> Any:
    return xp.exp(-d2 / (2 * sigma**2))


def laplace(d2: Any, sigma: Any, xp: Any = torch) -> Any:
    return xp.exp(-xp.sqrt(d2) / sigma)


class Kernel(NamedTuple):
    profile: Callable[..., Any] | None  # of a squared distance, a bandwidth, and NumPy or torch; the cosine has none
    shared: bool = False  # one bandwidth for all classes, in place of a mixture that is tuned for each pair
    power: int | None = None  # p, if the profile is exp(−(d/σ)^p / p), which has a faster path


# A tuned kernel is named FAMILY_mixture; saved embeddings record the FAMILY.
KERNELS = {
    "cosine": Kernel(None),
    "rbf_mixture": Kernel(gaussian, power=2),
    "laplace_mixture": Kernel(laplace, power=1),
    "rbf_shared": Kernel(gaussian, shared=True, power=2),
}


def find_kernel(name: str, *, shared: bool = True, cosine: bool = True) -> Kernel:
    """The table's entry, among the kinds that the caller can use."""
    known = {key: k for key, k in KERNELS.items() if (shared or not k.shared) and (cosine or k.profile)}
    if name not in known:
        raise unknown_name("kernel", name, known)
    return known[name]


def check_scales(n_scales: Any) -> int:
    if whole_number("n_scales", n_scales, 1) not in (1, 3, 5, 7, 9):
        raise InputError(f"n_scales must be 1, 3, 5, 7 or 9, to centre the grid on the median; not {n_scales}.")
    return int(n_scales)


def as_tensor(x: Any) -> Tensor:
    x = x if isinstance(x, Tensor) else torch.tensor(np.ascontiguousarray(x))
    return x if x.is_floating_point() else x.double()


def magnitude(x: Tensor) -> float:
    """A power of two near x's largest entry. Dividing by it is exact, and keeps squares within float32's range."""
    return math.ldexp(0.5, math.frexp(float(x.detach().abs().max()))[1]) if x.numel() else 1


def unit_vectors(x: Tensor) -> Tensor:
    """x / ‖x‖, and zero for a zero vector."""
    x = x / magnitude(x)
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


def _gram(profile: Callable[..., Tensor], x: Any, y: Any, sigma: float) -> Tensor:
    if not sigma > 0:
        raise InputError(f"The bandwidth must be positive, not {sigma}. Are all the points identical?")
    unit = magnitude(as_tensor(sigma))
    return profile(squared_distances(as_tensor(x) / unit, as_tensor(y) / unit), sigma / unit)


def gaussian_kernel(x: Any, y: Any, sigma: float) -> Tensor:
    """exp(−‖x − y‖² / 2σ²) (one term of Eq. 13): shape (n, m)."""
    return _gram(gaussian, x, y, sigma)


def laplace_kernel(x: Any, y: Any, sigma: float) -> Tensor:
    """exp(−‖x − y‖ / σ): shape (n, m)."""
    return _gram(laplace, x, y, sigma)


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
    x = x / (unit := magnitude(x))
    i, j = torch.triu_indices(len(x), len(x), 1).to(x.device)
    return unit * root_median(squared_distances(x, x)[i, j], coincident_pairs(x))
