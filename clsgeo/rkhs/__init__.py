"""The KME paper's method, on arrays. Equation numbers are the paper's."""

from ._kernels import cosine_kernel, gaussian_kernel, laplace_kernel, median_distance
from ._mmd import mmd2
from ._pca import pca, retained_rank
from ._selection import ascend_weights, best_weights, kernel_statistics, snr

__all__ = [
    "ascend_weights",
    "best_weights",
    "cosine_kernel",
    "gaussian_kernel",
    "kernel_statistics",
    "laplace_kernel",
    "median_distance",
    "mmd2",
    "pca",
    "retained_rank",
    "snr",
]
