"""Vision Transformers behind one interface: the only place that knows how transformers and timm differ."""

from ._backbone import Backbone, BlockParts
from ._bfloat16 import in_bfloat16 as _in_bfloat16
from ._load import load_backbone
from ._locate import DEFAULT_MODEL as _DEFAULT_MODEL
from ._locate import folder_of as _folder_of
from ._locate import locate as _find_checkpoint
from ._summary import ModelSummary as _ModelSummary
from ._summary import open_model as _open_model
from ._summary import portable as _portable

__all__ = ["Backbone", "BlockParts", "load_backbone"]
