"""PCA by retained variance (Eq. 14)."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

from .._base import InputError
from ._kernels import as_tensor


def check_theta(theta: Any) -> float:
    if not isinstance(theta, Real) or not 0 < float(theta) <= 1:
        raise InputError(f"theta is a share of the variance and must be in (0, 1], such as 0.95; not {theta!r}.")
    return float(theta)


def retained_rank(eigenvalues: Any, theta: float) -> int:
    """Fewest leading components that hold a share `theta` of the variance (Eq. 14); 0 if there is no variance."""
    values = as_tensor(eigenvalues).cpu()
    if check_theta(theta) == 1:  # all that rounding error cannot explain
        return int((values > 8 * torch.finfo(values.dtype).eps * values[0]).sum())
    held = values.double().cumsum(0)
    return int((held < theta * held[-1]).sum()) + 1 if held[-1] > 0 else 0


def spectrum(symmetric: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues, largest first, and eigenvectors as columns."""
    try:
        values, vectors = torch.linalg.eigh(symmetric)
    except (NotImplementedError, torch.linalg.LinAlgError):  # MPS has no eigh, and float32 can fail to converge
        values, vectors = (
            part.to(symmetric.dtype).to(symmetric.device) for part in torch.linalg.eigh(symmetric.cpu().double())
        )
    return values.flip(-1).clamp_min(0), vectors.flip(-1)


def pca(x: Any) -> tuple[Tensor, Tensor]:
    """The variances λ_1 ≥ λ_2 ≥ … (k,) and the principal axes (d, k) of rows x (n, d), where k = min(n, d)."""
    x = as_tensor(x)
    x = x - x.mean(-2, keepdim=True)
    n, d = x.shape[-2:]
    values, vectors = spectrum(x.mT @ x if n >= d else x @ x.mT)
    if n < d:  # XXᵀ is the smaller matrix, and its eigenvector u gives the axis Xᵀu
        vectors = torch.nn.functional.normalize(x.mT @ vectors, dim=-2, eps=torch.finfo(x.dtype).tiny)
    return values / max(n - 1, 1), vectors
