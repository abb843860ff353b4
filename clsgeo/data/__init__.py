"""Labelled images from manifests, folders, archives, tables and the Hub. Nothing here knows about models."""

from ._classes import Catalogue as _Catalogue
from ._corrupt import corrupt
from ._dataset import Dataset
from ._deep import Range as _Range
from ._deep import warn_if_scales_differ as _warn_if_scales_differ
from ._images import UnreadableImage as _UnreadableImage
from ._images import decode as _decode
from ._images import pixels_key as _pixels_key
from ._images import scale_of as _scale_of
from ._manifest import Labels as _Labels
from ._open import open_dataset
from ._source import Item as _Item

__all__ = ["Dataset", "corrupt", "open_dataset"]
