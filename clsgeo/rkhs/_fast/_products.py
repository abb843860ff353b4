"""ABᵀ is a linear layer, so it can run in oneDNN where that is faster than torch's own product."""

import torch
from torch import Tensor

from ..._base import ONEDNN, onednn_linear

LEAST_WORK = 4 * 10**6  # multiplications: a smaller product does not repay oneDNN's set-up


def in_onednn(a: Tensor) -> bool:
    return ONEDNN and a.is_cpu and a.dtype == torch.float32 and bool(torch.backends.mkldnn.enabled)


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b.mT, for a (layers, i, k) and b (layers, j, k)."""
    if not in_onednn(a) or a.shape[1:].numel() * b.shape[1] < LEAST_WORK:
        return a @ b.mT
    layers = [onednn_linear(x, y if y.T.is_contiguous() else y.contiguous()) for x, y in zip(a, b, strict=True)]
    return torch.stack(layers) if len(layers) > 1 else layers[0][None]
