"""For k_σ = exp(−(d/σ)^p / p), halving the bandwidth gives k_σ to the power 2^p. So one exp serves all of Eq. 13."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._kernels import Kernel

LOG2_E = math.log2(math.e)
ROWS = 256  # of a Gram matrix at a time, so that its ladder of kernels stays in the CPU's cache
Ladder = Callable[[Tensor], Tensor]  # squared distances (layers, a, b) -> kernels (layers, scales, a, b)


def ladder(d2: Tensor, kernel: Kernel, sigma: Tensor, n_scales: int) -> Tensor:
    """The kernels at bandwidths σ·2^k, k centred on 0, narrowest first. Each layer has its own σ."""
    if not kernel.profile:  # between unit vectors the cosine is 1 − d²/2, and MMD ignores the constant
        return -0.5 * d2[:, None]
    widest, p = sigma[:, None, None] * 2 ** (n_scales // 2), kernel.power
    if not p:
        return torch.stack([kernel.profile(d2.clamp_min(0), widest / 2**k, torch) for k in range(n_scales)[::-1]], 1)
    kernels = d2.new_empty(len(d2), n_scales, *d2.shape[1:])
    powered = d2 if p == 2 else d2.clamp_min(0).pow_(p / 2)
    wider, *rungs = kernels.unbind(1)[::-1]
    torch.mul(powered, -LOG2_E / p / widest**p, out=wider).clamp_max_(0).exp2_()
    for rung in rungs:
        for _ in range(p):
            wider = torch.mul(wider, wider, out=rung)
    return kernels


def mixture_in_place(d2: Tensor, kernel: Kernel, sigma: Tensor, n_scales: int) -> Tensor:
    """Turn a matrix of squared distances into the mean of the ladder's kernels."""
    for rows in d2.split(ROWS):
        torch.mean(ladder(rows[None], kernel, sigma[None], n_scales)[0], 0, out=rows)
    return d2
