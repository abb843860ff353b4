"""The precision of float32, and who has bfloat16."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import torch

from clsgeo._base._devices import full_precision, native_bfloat16

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="this torch has only allow_tf32")
def test_tf32_is_off_inside_and_as_it_was_after(request):
    conv = torch.backends.cudnn.conv  # torch cannot set it back to its initial state, and torch.export minds
    request.addfinalizer(partial(setattr, conv, "fp32_precision", conv.fp32_precision))
    switches = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul]
    with torch.backends.flags(fp32_precision="tf32"):  # as TrainingArguments(tf32=True) leaves it
        with full_precision(CUDA):
            assert [switch.fp32_precision for switch in switches] == ["ieee"] * 3
        assert [switch.fp32_precision for switch in switches] == ["tf32"] * 3
    assert torch.backends.cuda.matmul.fp32_precision == "none"


def test_emulated_bfloat16_does_not_count(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    assert not native_bfloat16(CUDA) and not native_bfloat16(torch.device("mps"))


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux")
def test_the_processor_is_read_as_linux_reads_it():
    usable = torch.backends.cpu.get_cpu_capability() == "AVX512"
    assert native_bfloat16(CPU) == (usable and "avx512_bf16" in Path("/proc/cpuinfo").read_text())
