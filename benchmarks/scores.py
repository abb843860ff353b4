"""Class embeddings: 11 classes of 700 references, 12 layers, width 768; then 1,000 queries."""

from collections.abc import Iterator

import numpy as np

import clsgeo
from clsgeo.rkhs import _reference as literal

from .common import Row, peak_gigabytes, product_rate, synthetic_states, timed


def measure() -> Iterator[Row]:
    states = synthetic_states(11, 700, 12)
    queries = np.concatenate(list(synthetic_states(11, 91, 12, seed=1).values()))[:1000]
    fit, ours = timed(lambda: clsgeo.ClassEmbeddings(states))
    score, scores = timed(lambda: ours.score(queries), 2)
    about = {"peak_gb": peak_gigabytes(), "product_gflops": product_rate() / 1e9}
    slow_fit, theirs = timed(lambda: literal.Embeddings(list(states.values())))
    slow_score, expected = timed(lambda: theirs.score(queries), 2)
    about["largest_relative_error"] = np.abs(scores / expected - 1).max()
    yield {"work": "fit", "literal_seconds": slow_fit, "seconds": fit, "speedup": slow_fit / fit}
    yield {"work": "score", "literal_seconds": slow_score, "seconds": score, "speedup": slow_score / score, **about}
