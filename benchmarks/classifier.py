"""MeanEmbeddingClassifier and its rivals on held-out images, with 30% of the classes withheld; five seeds."""

from collections.abc import Iterator

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.metrics import log_loss, pairwise_distances, roc_auc_score

import clsgeo

from .common import Row
from .jobs import data_sets, over_seeds, tuned_probe


def _trial(train: clsgeo.States, test: clsgeo.States, n: int, seed: int) -> Iterator[Row]:
    rng = np.random.default_rng(seed)
    kept = list(rng.permutation(list(train))[: round(0.7 * len(train))])
    x, y = np.vstack([rng.permutation(train[key])[:n] for key in kept]), np.repeat(range(len(kept)), n)
    z = np.asarray(test.stack()[0])
    truth = np.concatenate([[kept.index(key) if key in kept else -1] * len(test[key]) for key in test])
    known = truth >= 0

    def scores(method: str, p: np.ndarray, sets: np.ndarray, familiarity: np.ndarray) -> Row:
        row = {
            "method": method,
            "accuracy": (p.argmax(1) == truth)[known].mean(),
            "log loss": log_loss(truth[known], p[known]),
        }
        row |= {"coverage": sets[known, truth[known]].mean(), "set size": sets[known].sum(1).mean()}
        return row | {"unknown AUROC": roc_auc_score(known, familiarity)}

    ours = clsgeo.MeanEmbeddingClassifier(seed=seed).fit(x, y)
    p_known = ours.p_known(z)
    yield scores("clsgeo", ours.predict_proba(z), ours.predict_set(z), p_known) | {
        "false unknown": (p_known[known] <= 0.05).mean()
    }
    probe, held_out = tuned_probe(x, y)
    p, threshold = probe.predict_proba(z), np.sort(held_out[range(len(y)), y])[(len(y) + 1) // 10 - 1]
    yield scores("probe", p, p >= min(threshold, 0.9), p.max(1))  # its sets are made by our rule

    x, z = x[:, -1], z[:, -1]
    cosines = np.sort(pairwise_distances(z, x, "cosine"))
    best = max(roc_auc_score(known, -cosines[:, :k].mean(1)) for k in (1, 5, 10))  # chosen in the rival's favour
    yield {"method": "nearest neighbours", "unknown AUROC": best}
    means = np.stack([x[y == k].mean(0) for k in range(len(kept))])
    inverse = LedoitWolf().fit(x - means[y]).precision_
    nearest = np.min([((z - mean) @ inverse * (z - mean)).sum(1) for mean in means], axis=0)
    yield {"method": "Mahalanobis", "unknown AUROC": roc_auc_score(known, -nearest)}


def measure() -> Iterator[Row]:
    for name, train, test in data_sets():
        rows = [{"data": name, "n": n} | row for n in (10, 100) for s in range(5) for row in _trial(train, test, n, s)]
        yield from over_seeds(rows, ["data", "n", "method"])
