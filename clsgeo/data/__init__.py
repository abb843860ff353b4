"""Labelled images from manifests, folders, archives, tables and the Hub. Nothing here knows about models."""

from ._corrupt import corrupt
from ._dataset import Dataset
from ._open import open_dataset

__all__ = ["Dataset", "corrupt", "open_dataset"]
