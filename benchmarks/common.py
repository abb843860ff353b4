"""What the benchmarks share: data of the paper's size, a clock, and the results folder."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

RESULTS = Path("results/bench")
Row = dict[str, Any]


def synthetic_states(n_classes: int, n: int, layers: int, width: int = 768, seed: int = 0) -> dict[str, np.ndarray]:
    """Gaussian classes with variances 1/k. That slow decay keeps ranks high (about 300 to 660), the costly case."""
    scale = (1 / np.sqrt(np.arange(1, width + 1))).astype(np.float32)
    means = np.random.default_rng(0).standard_normal((n_classes, layers, width), dtype=np.float32) * 0.3 * scale + 1
    rng = np.random.default_rng(seed + 1)
    return {
        f"c{k:04}": rng.standard_normal((n, layers, width), dtype=np.float32) * scale + mean
        for k, mean in enumerate(means)
    }


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The best time, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def product_rate() -> float:
    """This machine's float32 matrix product, in operations a second."""
    a, b = torch.randn(2048, 768), torch.randn(768, 3072)
    return 2 * 2048 * 768 * 3072 / timed(lambda: a @ b, 10)[0]


def error_over_spread(states: np.ndarray, expected: np.ndarray) -> float:
    """The root mean square error of states (images, layers, width) over their spread, at the worst layer."""
    return float(np.sqrt(((states - expected) ** 2).mean(0).sum(1) / expected.var(0).sum(1)).max())


def peak_gigabytes() -> float:
    import resource
    import sys

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
