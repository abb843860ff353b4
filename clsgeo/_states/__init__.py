"""[CLS] states: the container, its files, and extraction through the cache."""

from ._container import States, as_array, as_layers, class_arrays
from ._extract import extract
from ._fingerprints import fingerprint_of, same_model
from ._held_out import train_and_test
from ._saved import holds_states

__all__ = [
    "States",
    "as_array",
    "as_layers",
    "class_arrays",
    "extract",
    "fingerprint_of",
    "holds_states",
    "same_model",
    "train_and_test",
]
