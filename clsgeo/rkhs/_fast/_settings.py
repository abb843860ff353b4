"""The checked options of a study, and the columns that every path makes from an estimate and its variance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ..._base import InputError, unknown_name, whole_number
from .._kernels import KERNELS, Kernel, check_scales, find_kernel
from .._pca import check_theta
from .._selection import LEAST_VARIANCE

Columns = dict[str, np.ndarray]


def _several(name: str, values: Any) -> list[Any]:
    values = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not values:
        raise InputError(f"{name} is empty. Give at least one value.")
    return values


@dataclass
class Settings:
    """The arguments of `separability` that decide its numbers."""

    name: str
    thetas: Sequence[float]
    n_scales: Sequence[int]
    n_bootstrap: int | None
    seed: int
    n_permutations: int = 0
    confidence: float | None = None
    solver: str = "exact"
    cosine_pca: bool = False
    block_size: int | None = None

    def __post_init__(self) -> None:
        find_kernel(self.name)
        if self.solver not in ("exact", "ascent"):
            raise unknown_name("solver", self.solver, ("exact", "ascent"))
        if self.confidence is not None and not 0 < self.confidence < 1:
            raise InputError(f"confidence must be between 0 and 1, such as 0.95; not {self.confidence!r}.")
        self.thetas = sorted({check_theta(theta) for theta in _several("thetas", self.thetas)})
        scales = sorted({check_scales(size) for size in _several("n_scales", self.n_scales)})
        self.n_scales = scales if self.kernel.profile else [1]
        self.n_bootstrap = None if self.n_bootstrap is None else whole_number("n_bootstrap", self.n_bootstrap, 2)
        self.n_permutations = whole_number("n_permutations", self.n_permutations, 0)
        self.block_size = None if self.block_size is None else whole_number("block_size", self.block_size, 4)
        self.seed = whole_number("seed", self.seed, 0)

    @property
    def kernel(self) -> Kernel:
        return KERNELS[self.name]

    @property
    def tuned(self) -> bool:
        return not self.kernel.shared if self.kernel.profile else self.cosine_pca

    @property
    def all_at_once(self) -> bool:
        """Whether every pair of a layer can come from one pass, if no class has units or is split into blocks."""
        has_path = not self.kernel.profile or self.kernel.power == 2
        return has_path and bool(self.n_bootstrap) and not (self.tuned or self.n_permutations)


def estimates(mmd2: np.ndarray, variance: np.ndarray) -> Columns:
    return {"mmd2": mmd2, "snr": mmd2 / np.sqrt(variance.clip(LEAST_VARIANCE))}


def interval(mmd2: np.ndarray, variance: np.ndarray, units: np.ndarray | int, confidence: float) -> Columns:
    """Centred on the unbiased estimate, not on the resamples: they pair images with their own copies, and lie high."""
    sizes, position = np.unique(units, return_inverse=True)
    reach = stdtrit(sizes - 1, (1 + confidence) / 2)[position] * np.sqrt(variance.clip(0))  # Student's t
    return {"ci_centre": mmd2, "ci_low": mmd2 - reach, "ci_high": mmd2 + reach}
