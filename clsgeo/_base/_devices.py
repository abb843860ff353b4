"""Choosing a torch device."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn TF32 off: its 10-bit mantissa ruins distances taken by matrix product."""
    switches: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn] if device.type == "cuda" else []
    before = [switch.allow_tf32 for switch in switches]
    try:
        for switch in switches:
            switch.allow_tf32 = False
        yield
    finally:
        for switch, allowed in zip(switches, before, strict=True):
            switch.allow_tf32 = allowed
