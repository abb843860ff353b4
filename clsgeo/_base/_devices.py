"""Choosing a torch device, and the precision of its arithmetic."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ._errors import InputError


def pick_device(device: str | torch.device, *, statistics: bool = False) -> torch.device:
    """`auto` is CUDA if there is one. Failing that, models go to Apple's MPS and statistics stay on the CPU.

    CLSGEO_DEVICE overrides what `auto` means.
    """
    if device == "auto":
        device = os.environ.get("CLSGEO_DEVICE") or device
    if device == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() and not statistics else "cpu")
    try:
        chosen = torch.device(device)
        torch.zeros(1, device=chosen)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"The device {device!r} is not available here. Use 'auto' or 'cpu'.") from error
    return chosen


def native_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies in bfloat16 itself. Emulation is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()  # type: ignore[attr-defined,unused-ignore]  # older releases


def _restore(switch: Any, precision: str) -> None:
    """A switch reads the same whether it was set or inherits. Let it go on inheriting where that fits."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Make float32 mean float32: the 10-bit mantissa of TF32 ruins distances taken by matrix product."""
    backends: Any = torch.backends
    with ExitStack() as undo:
        if hasattr(backends, "fp32_precision"):  # once anything has set this, reading allow_tf32 raises
            on_cuda = [backends.cuda.matmul, backends.cudnn.conv] if device.type == "cuda" else []
            for switch in [backends.mkldnn.matmul, backends.mkldnn.conv, *on_cuda]:
                if switch.fp32_precision not in ("ieee", "none"):
                    undo.callback(_restore, switch, switch.fp32_precision)
                    switch.fp32_precision = "ieee"
        elif device.type == "cuda":
            for switch in (backends.cuda.matmul, backends.cudnn):
                undo.callback(setattr, switch, "allow_tf32", switch.allow_tf32)
                switch.allow_tf32 = False
        yield
