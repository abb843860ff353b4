"""The signal-to-noise ratio of a mixture of kernels, and the weights that maximise it (Eq. 15-17).

η holds each kernel's MMD², and Q their covariance over resamples.
"""

import numpy as np
from scipy.optimize import nnls

LEAST_VARIANCE = 1e-24  # keeps the ratio finite when no resample differs


def snr(weights: np.ndarray, eta: np.ndarray, q: np.ndarray) -> float:
    """wᵀη / √(wᵀQw) (Eq. 16)."""
    return float(weights @ eta / np.sqrt(max(weights @ q @ weights, LEAST_VARIANCE)))


def best_weights(eta: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The exact maximiser of Eq. 16 on the simplex.

    The ratio ignores the scale of w, so its maximiser is that of wᵀη − ½wᵀQw over w ≥ 0: with Q = LLᵀ, the
    non-negative least-squares fit of Lᵀw to L⁻¹η. If no η is positive, the maximum is at a corner.
    """
    spread = np.sqrt(np.diag(q).clip(LEAST_VARIANCE))
    single = eta / spread
    if single.max() <= 0:
        return np.eye(len(eta))[single.argmax()]
    values, vectors = np.linalg.eigh(q / np.outer(spread, spread))
    root = np.sqrt(values.clip(1e-10))  # Q may be singular
    weights = nnls(root[:, None] * vectors.T, vectors.T @ single / (root * single.max()), maxiter=1000)[0] / spread
    return weights / weights.sum() if weights.any() else np.eye(len(eta))[single.argmax()]


def _onto_simplex(v: np.ndarray) -> np.ndarray:
    """The nearest point of the simplex: lower every entry by one amount, and clip at zero."""
    return (v - ((np.sort(v)[::-1].cumsum() - 1) / np.arange(1, len(v) + 1)).max()).clip(0)


def ascend_weights(eta: np.ndarray, q: np.ndarray, step: float = 0.01, n_steps: int = 200) -> np.ndarray:
    """Projected gradient ascent from uniform weights (Eq. 17). Returns the path: (1 + n_steps, scales)."""
    path = [np.full(len(eta), 1 / len(eta))]
    for _ in range(n_steps):
        w = path[-1]
        variance = max(w @ q @ w, LEAST_VARIANCE)
        move = step * (eta * variance - (w @ eta) * (q @ w)) / variance**1.5
        path.append(_onto_simplex(w + move - move.max()))  # a common shift does not change the projection
    return np.array(path)
