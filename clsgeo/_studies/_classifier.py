"""A classifier on mean embeddings, which also says whether to trust it."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .._base import InputError, PathLike, quoted_names, stored, warn
from .._states import States, as_layers, class_arrays, fingerprint_of, same_model
from ._class_distances import Layer, cross_fit, fit_layer

UNKNOWN_BELOW = 0.05
_ARRAYS = ("layer_weights_", "_true_probabilities", "_nearest")
_FIELDS = ("seed", "n_features_in_", "_shape", "_fingerprint", "_source")


def labelled(states: Mapping[Any, Any]) -> tuple[States, np.ndarray, np.ndarray, np.ndarray]:
    """References that can be cross-fitted: themselves, their rows, their class numbers, and what must stay together."""
    class_arrays(states, least_images=2, least_classes=2)
    states = states if isinstance(states, States) else States(states)
    return states, *states.stack(), np.concatenate(list(states._bundles().values()))


class MeanEmbeddingClassifier(ClassifierMixin, BaseEstimator):
    """Gives an image to the class whose mean embedding is nearest, over layers whose weights it learns.

    It goes beyond the papers; docs/jobs.md has the method. `fit` judges each fifth of the references by the rest, and
    calibrates the probabilities, sets and p-values on that. Every `X` is `States`, or an array (n, width) or
    (n, layers, width). `seed` decides the fifths.
    """

    classes_: np.ndarray
    """The classes, sorted: the columns of `predict_proba` and `predict_set`."""
    layer_weights_: np.ndarray
    """The weight of each layer's distance."""

    _true_probabilities: np.ndarray  # of each held-out reference, sorted
    _nearest: np.ndarray  # its distance to the nearest class, sorted

    def __init__(self, *, seed: int = 0) -> None:
        self.seed = seed

    def _validated(self, X: Any, *y: Any, reset: bool) -> Any:
        X = as_layers(X, "features") if hasattr(X, "detach") else X
        X = X[:, 0] if getattr(X, "ndim", 0) == 3 and X.shape[1] == 1 else X  # one layer, whichever way it came
        try:
            return validate_data(self, X, *y, reset=reset, allow_nd=True, dtype=[np.float32, np.float64])
        except ValueError as error:
            raise InputError(str(error)) from error

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to labelled `States`, whose units are kept whole, or to `X` and a label for each of its rows."""
        self._fingerprint, self._source, units = fingerprint_of(X), getattr(X, "_source", None), None
        if isinstance(X, Mapping) and y is None:
            states, X, numbers, units = labelled(X)
            y = np.array(list(states))[numbers]
        x, y = self._validated(X, y, reset=True)
        check_classification_targets(y)
        self.classes_, y, counts = np.unique(y, return_inverse=True, return_counts=True)
        if len(counts) < 2:
            raise InputError(f"There is only 1 class, {quoted_names(self.classes_)}. Add another.")
        if counts.min() < 2:
            raise InputError(
                f"The class {quoted_names(self.classes_[counts < 2])} has 1 image. Add more, or leave it out."
            )
        x = as_layers(x, "references")
        self._shape = list(x.shape[1:])
        shrinkage, self.layer_weights_, held_out, nearest = cross_fit(
            x, y, np.arange(len(x)) if units is None else units, self.seed
        )
        used = np.flatnonzero(self.layer_weights_).tolist()
        self._layers = {t: fit_layer(x[:, t], y, len(counts), (shrinkage,))[0] for t in used}
        self._true_probabilities = np.sort(softmax(-held_out, axis=1)[np.arange(len(y)), y])
        self._nearest = np.sort(nearest)
        return self

    def _distances(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "classes_")
        fix = "Extract both with one model, image size and final_norm."
        if not same_model(self._fingerprint, fingerprint_of(X)):
            raise InputError(f"These states come from another model than the references. {fix}")
        X = np.concatenate(list(class_arrays(X).values())) if isinstance(X, Mapping) else X
        x = as_layers(self._validated(X, reset=False), "queries")
        if list(x.shape[1:]) != self._shape:
            raise InputError(f"These states have (layers, width) {x.shape[1:]}, not {tuple(self._shape)}. {fix}")
        parts = (self.layer_weights_[t] * layer.distances(x[:, t]) for t, layer in self._layers.items())
        return sum(parts, np.zeros((len(x), len(self.classes_))))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, supposing that the image is of one of them: (n, classes)."""
        return softmax(-self._distances(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each image."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_set(self, X: Any, level: float = 0.9) -> np.ndarray:
        """Booleans (n, classes) that hold the true class for about `level` or more of images like the references."""
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, such as 0.9; not {level!r}.")
        p, n = self.predict_proba(X), len(self._true_probabilities)
        if (misses := math.floor(round((1 - level) * (n + 1), 9))) == 0:
            warn(f"{n} references are too few for level {level}, so every set holds every class. Add more.")
        return p >= (min(self._true_probabilities[misses - 1], level) if misses else 0)

    def p_known(self, X: Any) -> np.ndarray:
        """A p-value for "this image is of one of the classes": small where it is far from them all."""
        nearest = self._distances(X).min(1)
        return 1 - np.searchsorted(self._nearest, nearest) / (1 + len(self._nearest))

    def judge(self, X: Any, level: float = 0.9) -> pd.DataFrame:
        """A row for each image: `class`, `probability`, `set`, `verdict` and `p_known`.

        The verdict is `unknown` if `p_known` is at most 0.05, else `trusted` if the set is one class, else `ambiguous`.
        """
        p, sets, p_known = self.predict_proba(X), self.predict_set(X, level), self.p_known(X)
        if 1 / (1 + len(self._nearest)) > UNKNOWN_BELOW:
            warn(f"With only {len(self._nearest)} references no image can be called unknown. That takes 19: add more.")
        verdict = np.select([p_known <= UNKNOWN_BELOW + 1e-12, sets.sum(1) == 1], ["unknown", "trusted"], "ambiguous")
        members = [" | ".join(map(str, self.classes_[row])) for row in sets]
        table = {"class": self.classes_[p.argmax(1)], "probability": p.max(1), "set": members}
        return pd.DataFrame(table | {"verdict": verdict, "p_known": p_known})

    def save(self, path: PathLike) -> None:
        """Write a safetensors file, which also records the references' model and preprocessing."""
        check_is_fitted(self, "classes_")
        arrays = {f"{t}/{name}": array for t, layer in self._layers.items() for name, array in layer._asdict().items()}
        about = {name: getattr(self, name) for name in _FIELDS} | {"classes": self.classes_.tolist()}
        stored.write(path, "classifier", arrays | {name: getattr(self, name) for name in _ARRAYS}, about)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read what `save` or `clsgeo fit` wrote."""
        self, (arrays, about) = cls(), stored.read(path, "classifier")
        self.__dict__.update({name: about[name] for name in _FIELDS} | {name: arrays[name] for name in _ARRAYS})
        self.classes_, used = np.array(about["classes"]), np.flatnonzero(self.layer_weights_).tolist()
        self._layers = {t: Layer(*(arrays[f"{t}/{name}"] for name in Layer._fields)) for t in used}
        return self
