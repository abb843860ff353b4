"""[CLS] states: the container, its files, and extraction through the cache."""

from ._container import States, as_array, class_arrays
from ._extract import extract, holds_states
from ._fingerprints import fingerprint_of, same_model
from ._held_out import train_and_test

__all__ = [
    "States",
    "as_array",
    "class_arrays",
    "extract",
    "fingerprint_of",
    "holds_states",
    "same_model",
    "train_and_test",
]
