"""The classifier that a confidence signal is a second opinion on."""

import numpy as np
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from .._states import States


def class_logits(references: States, queries: States) -> np.ndarray:
    """The logits of `queries`, class after class, for the classes of `references`: (queries, classes).

    They come from the model's own head if it knows every class, and otherwise from a logistic regression on the
    references' last layer.
    """
    if references.outputs and queries.logits:
        logits = np.concatenate(list(queries.logits.values()))
        return np.stack([logsumexp(logits[:, columns], axis=1) for columns in references.outputs.values()], axis=1)
    (x, y), z = references.stack(), queries.stack()[0]
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, solver="newton-cg", tol=1e-8))
    return np.log(probe.fit(x[:, -1].astype(float), y).predict_proba(z[:, -1].astype(float)).clip(1e-300))
