"""Vision Transformers behind one interface: the only place that knows how transformers and timm differ."""

from ._backbone import Backbone, BlockParts
from ._load import load_backbone

__all__ = ["Backbone", "BlockParts", "load_backbone"]
