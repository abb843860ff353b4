"""Matrix products in oneDNN, which on AMD's AVX-512 processors doubles the rate of torch's own (MKL).

This is the only file that calls torch's private oneDNN operators, the ones that torch.compile uses. Ask `ONEDNN`
first: a build without them keeps torch's own products.
"""

import torch
from torch import Tensor

OPERATORS = ("_linear_pointwise", "_reorder_linear_weight")
ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and all(hasattr(torch.ops.mkldnn, x) for x in OPERATORS)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    """x Wᵀ + b, then GELU if asked. It has no gradient."""
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "gelu" if gelu else "none", [], "none")


def onednn_packed(weight: Tensor, usual_rows: int) -> Tensor:
    """W in the layout that suits an x of about so many rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, usual_rows)
