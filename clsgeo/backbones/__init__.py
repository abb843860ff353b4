"""Vision Transformers behind one interface: the only place that knows how transformers and timm differ."""

from ._backbone import Backbone, BlockParts
from ._load import ModelSummary as _ModelSummary
from ._load import load_backbone
from ._load import open_model as _open_model
from ._locate import DEFAULT_MODEL as _DEFAULT_MODEL
from ._locate import folder_of as _folder_of
from ._locate import locate as _find_checkpoint

__all__ = ["Backbone", "BlockParts", "load_backbone"]
