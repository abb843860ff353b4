"""A symmetric S is H T Hᵀ, with T tridiagonal and H a product of reflections; its eigenvectors are H times T's.

Only the few that PCA keeps need be multiplied by H, and a run of reflections I − τvvᵀ is I − V M⁻¹ Vᵀ, where M is
the upper triangle of VᵀV with 1/τ on its diagonal. So that step, a full solver's slowest, is a few matrix products.
"""

import ctypes
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from scipy import LowLevelCallable
from scipy.linalg import cython_lapack
from torch import Tensor

from .._pca import spectrum
from ._products import in_onednn, product

LEAST_SIZE = 256  # below this, torch's own solver is as fast
RUN = 128  # reflections at a time
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _lapack(name: str, *arguments: np.ndarray | bytes | int) -> None:
    """Call SciPy's LAPACK directly: its Python wrappers hold the GIL, so our threads would take turns."""
    routine, info = LowLevelCallable.from_cython(cython_lapack, name), np.zeros(1, np.intc)
    arrays = [np.array(a, np.intc) if isinstance(a, int) else np.asarray(a) for a in (*arguments, info)]
    call = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))
    call(_pointer(routine.function, routine.signature.encode()))(*(array.ctypes.data for array in arrays))
    if info[0]:
        raise np.linalg.LinAlgError(name)


def _by_reflections(symmetric: Tensor) -> tuple[Tensor, Callable[[int], Tensor]]:
    n = len(symmetric)  # LAPACK's columns are our rows
    v, vectors = symmetric.numpy().copy(), np.empty((n, n), np.float32)
    diagonal, beside, tau = np.zeros((3, n), np.float32)
    work, indices = np.empty(n * (n + 64), np.float32), np.empty(8 * n, np.intc)
    _lapack("ssytrd", b"L", n, v, n, diagonal, beside, tau, work, len(work))
    _lapack("sstedc", b"I", n, diagonal, beside, vectors, n, work, len(work), indices, len(indices))

    def leading(rank: int) -> Tensor:
        rows = torch.from_numpy(vectors[n - rank :]).flip(0)[None]
        for start in reversed(range(0, n - 1, RUN)):
            taus = torch.from_numpy(tau[: n - 1][start : start + RUN])
            run = torch.from_numpy(v[start : start + len(taus), start + 1 :]).triu().fill_diagonal_(1)[None]
            # In place of M⁻¹, (I + τ · M's strict triangle)⁻¹ τ, since a reflection that is left out has τ = 0.
            strict = taus[:, None] * product(run, run)
            inverse = torch.linalg.solve_triangular(strict, taus.diag(), upper=True, unitriangular=True)
            tail = rows[..., start + 1 :]
            tail -= product(product(tail, run), product(run.mT, inverse.mT))
        return rows

    return torch.from_numpy(diagonal).flip(0).clamp_min(0)[None], leading


def leading_spectrum(symmetric: Tensor) -> tuple[Tensor, Callable[[int], Tensor]]:
    """The eigenvalues of (layers, n, n), largest first, and a function for the first few eigenvectors, as rows."""
    if in_onednn(symmetric) and symmetric.shape[1] >= LEAST_SIZE and symmetric.sum().isfinite():
        with suppress(np.linalg.LinAlgError):
            values, layers = zip(*map(_by_reflections, symmetric), strict=True)
            return torch.cat(values), lambda rank: torch.cat([leading(rank) for leading in layers])
    eigenvalues, vectors = spectrum(symmetric)
    return eigenvalues, lambda rank: vectors[..., :rank].mT
