"""The KME paper's method, on arrays. Equation numbers are the paper's."""

from ._cells import Columns as _Columns
from ._cells import Settings as _Settings
from ._cells import all_cells as _all_cells
from ._cells import pair_cells as _pair_cells
from ._cells import pooled_median as _pooled_median
from ._embedding import Embedding as _Embedding
from ._embedding import conformal_p_values as _conformal_p_values
from ._embedding import fit as _fit
from ._embedding import similarities as _similarities
from ._kernels import cosine_kernel, gaussian_kernel, laplace_kernel, median_distance
from ._kernels import unit_vectors as _unit_vectors
from ._mmd import mmd2
from ._pca import check_theta as _check_theta
from ._pca import pca, retained_rank
from ._reference import algorithm_1
from ._samples import Pair as _Pair
from ._samples import Sample as _Sample
from ._samples import draw_counts as _draw_counts
from ._samples import generator as _generator
from ._selection import MIXTURES as _MIXTURES
from ._selection import ascend_weights, best_weights, kernel_statistics, snr
from ._selection import check_scales as _check_scales

__all__ = [
    "algorithm_1",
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
