"""Which model made some states.

A fingerprint is WEIGHTS.PREPROCESSING, with NORMED after it if the final norm was applied. Files of the first release
lack the second part.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base import InputError, warn

NORMED = "-normed"
_PREPROCESSING = re.compile(r"\.\w+")


class _Marked(np.ndarray):
    """An array that remembers which model made it, through indexing but not through arithmetic."""

    fingerprint: str | None = None

    def __array_finalize__(self, parent: Any) -> None:
        self.fingerprint = getattr(parent, "fingerprint", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)


def marked(array: np.ndarray, fingerprint: str | None) -> np.ndarray:
    view = array.view(_Marked)
    view.fingerprint = fingerprint
    return view


def same_model(*fingerprints: str | None) -> bool:
    """Whether states can be compared. Use this and not `==`: a fingerprint may be unknown, or of the older form.

    Other preprocessing is only a warning, since it may be no more than another library's rounding.
    """
    known = [fingerprint for fingerprint in fingerprints if fingerprint]
    if len({_PREPROCESSING.sub("", fingerprint) for fingerprint in known}) > 1:
        return False
    if len(set(_PREPROCESSING.findall(" ".join(known)))) > 1:
        warn(
            "These states come from images that were preprocessed differently, by another `preprocess` or by another "
            "build of the image libraries. Extract them all the same way."
        )
    return True


def fingerprint_of(states: Any) -> str | None:
    """The model behind states, arrays taken from them, or a mapping or list of such arrays; None if unknown."""
    parts = states.values() if isinstance(states, Mapping) else states if isinstance(states, list | tuple) else [states]
    found = [fingerprint for part in parts if (fingerprint := getattr(part, "fingerprint", None))]
    if not same_model(*found):
        raise InputError("These states come from different models. Extract them all with one model and image size.")
    return max(found, key=len, default=None)
