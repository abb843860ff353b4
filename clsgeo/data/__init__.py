"""Labelled images from manifests, folders, archives, tables and the Hub. Nothing here knows about models."""

from ._classes import Catalogue as _Catalogue
from ._corrupt import corrupt
from ._dataset import Dataset
from ._images import Range as _Range
from ._images import UnreadableImage as _UnreadableImage
from ._images import decode as _decode
from ._manifest import Labels as _Labels
from ._open import open_dataset
from ._source import Item as _Item

__all__ = ["Dataset", "corrupt", "open_dataset"]
