"""What `fit` and `score` do, once the command line is parsed."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._base import InputError, warn
from .._states import States, class_arrays, extract, holds_states
from .._studies import ClassEmbeddings, MeanEmbeddingClassifier
from ..data import open_dataset


def fit(data: str, out: Path, options: Mapping[str, Any]) -> None:
    dataset = None if holds_states(data) else open_dataset(data, classes=options["classes"])
    states = extract(dataset or data, **options)
    classifier = MeanEmbeddingClassifier(seed=options["seed"]).fit(states)
    if dataset and classifier._source:  # deep pixels must be scaled as the references' were
        classifier._source = classifier._source | {"intensity_range": dataset._intensity_range}
    classifier.save(out)
    count = sum(map(len, states.values()))
    print(f"Fitted {len(states)} classes to {count} images. Next: clsgeo score IMAGES --with {shlex.quote(str(out))}")
    if count < 5 * len(states) or count < 19:
        warn("So few references give rough probabilities and verdicts. Ten or more for each class are better.")


def judged(images: Sequence[str], file: Path, level: float, options: Mapping[str, Any]) -> pd.DataFrame:
    """A row an image, from a fitted classifier. `options` override the model that it recorded."""
    classifier = MeanEmbeddingClassifier.load(file)
    if len(images) == 1 and holds_states(images[0]):
        queries = States.load(images[0])
    elif classifier._source or "model" in options:
        source = dict(classifier._source or {})
        limits = source.pop("intensity_range", None)
        dataset = replace(open_dataset(list(images)), _intensity_range=limits and tuple(limits))
        queries = extract(dataset, **source | dict(options))
    else:
        raise InputError(f"{file} was fitted to states of no recorded model. Give --model, or score a file of states.")
    table = classifier.judge(queries, level)
    table.insert(0, "file", [name for key in queries for name in queries.files[key]])
    return table


def scored(
    images: Sequence[str], data: str, fitting: Mapping[str, Any], sample: Mapping[str, Any], options: Mapping[str, Any]
) -> pd.DataFrame:
    """A row an image: its two best classes by Eq. 21, the margin, the votes of Eq. 20, and every aggregate."""
    references = extract(data, **sample, **options)
    class_arrays(references, least_images=2, least_classes=2)
    [queries] = (found := extract(list(images), **(references._source or {}) | dict(options))).values()
    [files], [digests] = found.files.values(), (found.digests or {}).values()

    def scores_of(rows: np.ndarray) -> np.ndarray:
        """Against the references that are not among these queries."""
        asked = np.array(digests)[rows]
        keep = {key: ~np.isin(theirs, asked) for key, theirs in (references.digests or {}).items()}
        rest = references.select(keep or list(references))
        return ClassEmbeddings(rest, device=options["device"], **fitting).score(queries[rows])

    # A query is never its own reference. If that would empty a class, such queries take turns, a fifth at a time.
    turn, left = np.zeros(len(files), int), [np.setdiff1d(d, digests) for d in (references.digests or {}).values()]
    if overlap := sum(int(np.isin(theirs, digests).sum()) for theirs in (references.digests or {}).values()):
        warn(f"Left out {overlap} reference image(s) when scoring them as queries.")
    if min(map(len, left), default=2) < 2:
        turn_of = {d: k % 5 for theirs in (references.digests or {}).values() for k, d in enumerate(theirs)}
        turn = np.array([turn_of.get(digest, 0) for digest in digests])
    scores = np.empty((*queries.shape[:2], len(references)), np.float32)
    for k in np.unique(turn):
        scores[turn == k] = scores_of(turn == k)
    advice = "These are the paper's scores, which classify poorly. For answers, use `clsgeo fit` and `score --with`."
    print(advice, file=sys.stderr)

    aggregate, rows, classes = scores.mean(1), np.arange(len(scores)), np.array(list(references))
    first, second = np.argsort(-aggregate, axis=1)[:, :2].T
    table = {
        "file": files,
        "class": classes[first],
        "name": [references.names[key] for key in classes[first]],
        "runner_up": classes[second],
        "margin": aggregate[rows, first] - aggregate[rows, second],
        "votes": (scores[rows, :, first] > scores[rows, :, second]).sum(1),
    }
    return pd.DataFrame(table | {f"score_{key}": aggregate[:, k] for k, key in enumerate(references)})
