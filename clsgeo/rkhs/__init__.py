"""The KME paper's method, on arrays. Equation numbers are the paper's.

_kernels.py     Eq. 12, 13    the kernels, in one table, and the median heuristic
_mmd.py         Eq. 10        the unbiased estimate of MMD²
_pca.py         Eq. 14        PCA by retained variance
_selection.py   Eq. 15-17     the signal-to-noise ratio of a mixture, and its best weights
_embedding.py   Eq. 7, 19     a class's mean embedding, evaluated at queries
_samples.py                   resamples, halves and permutations
_reference.py   Algorithm 1   as it is written
_fast/                        the same results at speed; not needed to learn the method
"""

from ._embedding import Embedding as _Embedding
from ._fast import Settings as _Settings
from ._fast import cells as _cells
from ._fast import kernel_statistics
from ._kernels import check_scales as _check_scales
from ._kernels import cosine_kernel, gaussian_kernel, laplace_kernel, median_distance
from ._kernels import find_kernel as _find_kernel
from ._mmd import mmd2
from ._pca import pca, retained_rank
from ._reference import algorithm_1
from ._samples import Pair as _Pair
from ._samples import Sample as _Sample
from ._samples import pooled_median as _pooled_median
from ._selection import ascend_weights, best_weights, snr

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
