"""Time one other library's MMD test. Runs in the peers' environment: python peer.py NAME DATA.npz"""

import json
import sys
import time
from functools import partial
from importlib.metadata import version

import numpy as np


def hyppo(x: np.ndarray, y: np.ndarray, sigma: float, permutations: int) -> float:
    from hyppo.ksample import MMD

    return MMD(compute_kernel="rbf", gamma=0.5 / sigma**2).test(x, y, reps=permutations, workers=-1, auto=False).stat


def frouros(x: np.ndarray, y: np.ndarray, sigma: float, permutations: int) -> float:
    from frouros.callbacks import PermutationTestDistanceBased
    from frouros.detectors.data_drift import MMD
    from frouros.utils.kernels import rbf_kernel

    detector = MMD(kernel=partial(rbf_kernel, sigma=sigma), callbacks=[PermutationTestDistanceBased(permutations)])
    detector.fit(X=x)
    return detector.compare(X=y)[0].distance


def alibi_detect(x: np.ndarray, y: np.ndarray, sigma: float, permutations: int) -> float:
    from alibi_detect.cd import MMDDrift

    return MMDDrift(x, backend="pytorch", sigma=np.array([sigma]), n_permutations=permutations).predict(y)["data"][
        "distance"
    ]


if __name__ == "__main__":
    name, data = sys.argv[1], np.load(sys.argv[2])
    test = partial(globals()[name.replace("-", "_")], data["x"], data["y"], float(data["sigma"]))

    def seconds(permutations: int) -> float:
        start = time.perf_counter()
        test(permutations)
        return time.perf_counter() - start

    statistic = float(test(4))  # also imports and compiles
    few, more = seconds(4), seconds(24)
    estimate = few + (more - few) * 996 / 20
    note = "extrapolated from 4 and 24 permutations" if estimate > 60 else ""
    print(
        json.dumps(
            {
                "library": f"{name} {version(name)}",
                "seconds": estimate if note else seconds(1000),
                "mmd2": statistic,
                "note": note,
            }
        )
    )
