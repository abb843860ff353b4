"""Faster linear layers on the CPU. torch gives them to MKL, which oneDNN beats on AMD's AVX-512 processors."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# The operator is the one that torch.compile uses. A build without it keeps torch's own layers.
AVAILABLE = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class OneDNN(TorchFunctionMode):
    """Inside this context, float32 linear layers run in oneDNN. It has no gradient."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and len(args) == 3 and args[0].dtype == args[1].dtype == torch.float32:
            x, weight, bias = args
            return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")
        return func(*args, **(kwargs or {}))


def fast_products(tokens: Tensor) -> AbstractContextManager:
    """oneDNN for plain inference on the CPU; torch's own layers for anything that records or casts the operations."""
    recorded = torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling()
    plain = not recorded and tokens.is_cpu and not torch.is_autocast_enabled("cpu")
    return OneDNN() if AVAILABLE and plain and torch.backends.mkldnn.enabled else nullcontext()
