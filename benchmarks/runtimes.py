"""ONNX Runtime and OpenVINO as peers for extraction, where they are installed beside `onnx`."""

import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

Run = Callable[[np.ndarray], np.ndarray]


class ClsStates(torch.nn.Module):
    """Stock transformers, from pixels to the [CLS] state after each block."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        hidden = self.model(pixels, output_hidden_states=True).hidden_states
        return torch.stack([layer[:, 0] for layer in hidden[1:]], 1).float()


def _openvino(file: str, precision: str) -> Run:
    import openvino

    hints = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": torch.get_num_threads()}
    hints["INFERENCE_PRECISION_HINT"] = {"float32": "f32", "bfloat16": "bf16"}[precision]
    model = openvino.Core().compile_model(file, "CPU", hints)
    return lambda pixels: model.create_infer_request().infer([pixels])[0]


def _onnx_runtime(file: str) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def peers(model: ClsStates, batch_size: int, precisions: list[str], scratch: Path) -> Iterator[tuple[str, str, Run]]:
    """Each peer's name, precision, and a function to call from one thread a core, as clsgeo runs."""
    if not find_spec("onnx"):
        return
    file, example = str(scratch / "model.onnx"), torch.zeros(batch_size, 3, 224, 224)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(model, (example,), file, input_names=["pixels"], dynamo=False)
    if find_spec("onnxruntime"):
        yield "ONNX Runtime", "float32", _onnx_runtime(file)
    for precision in precisions if find_spec("openvino") else ():
        yield "OpenVINO", precision, _openvino(file, precision)
