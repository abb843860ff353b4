"""Faster linear layers on the CPU, in oneDNN."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._base import ONEDNN as AVAILABLE
from .._base import onednn_linear, onednn_packed

_USUAL_ROWS = 1576  # only a hint for the layout of a packed weight


class OneDNN(TorchFunctionMode):
    """Inside this context, float32 linear layers run in oneDNN. It has no gradient."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and len(args) == 3 and args[0].dtype == args[1].dtype == torch.float32:
            return onednn_linear(*args)
        return func(*args, **(kwargs or {}))


def fast_products(tokens: Tensor) -> AbstractContextManager:
    """oneDNN for plain inference on the CPU; torch's own layers for anything that records or casts the operations."""
    recorded = torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling()
    plain = not recorded and tokens.is_cpu and not torch.is_autocast_enabled("cpu")
    return OneDNN() if AVAILABLE and plain and torch.backends.mkldnn.enabled else nullcontext()


def bfloat16_linear(weight: Tensor, bias: Tensor, gelu: bool = False) -> Callable[[Tensor], Tensor]:
    """x ↦ x Wᵀ + b in bfloat16, then GELU if asked. For oneDNN, W is packed once and GELU is part of the product."""
    weight, bias = weight.bfloat16().contiguous(), bias.bfloat16()
    if AVAILABLE and weight.is_cpu and torch.backends.mkldnn.enabled:
        packed = onednn_packed(weight, _USUAL_ROWS)
        return lambda x: onednn_linear(x.bfloat16(), packed, bias, gelu)
    activation = torch.nn.GELU() if gelu else torch.nn.Identity()
    return lambda x: activation(torch.nn.functional.linear(x.bfloat16(), weight, bias))
