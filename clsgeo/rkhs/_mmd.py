"""The unbiased estimate of MMD² (Eq. 10)."""

from collections.abc import Callable
from typing import Any

from .._base import InputError
from ._kernels import as_tensor


def check_sizes(x: Any, y: Any) -> tuple[int, int]:
    if min(len(x), len(y)) < 2:
        raise InputError(f"MMD² needs at least two points in each sample, not {len(x)} and {len(y)}.")
    return len(x), len(y)


def mmd2(x: Any, y: Any, kernel: Callable[[Any, Any], Any]) -> float:
    """The unbiased estimate of MMD² between rows x (n, d) and y (m, d) (Eq. 10). It can be negative."""
    n, m = check_sizes(x, y)
    xx, yy, xy = (as_tensor(kernel(a, b)).cpu().double() for a, b in [(x, x), (y, y), (x, y)])
    return float((xx.sum() - xx.trace()) / (n * (n - 1)) + (yy.sum() - yy.trace()) / (m * (m - 1)) - 2 * xy.mean())
