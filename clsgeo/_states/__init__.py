"""[CLS] states: the container, its files, and extraction through the cache."""

from ._container import States, as_array, class_arrays, fingerprint_of
from ._extract import extract, holds_states
from ._held_out import train_and_test

__all__ = ["States", "as_array", "class_arrays", "extract", "fingerprint_of", "holds_states", "train_and_test"]
