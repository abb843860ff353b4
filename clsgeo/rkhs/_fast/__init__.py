"""The results of `_reference.py`, at speed. Each file opens with the identity that it uses."""

from ._cells import cells
from ._ladder import mixture_in_place
from ._settings import Settings
from ._tuning import kernel_statistics
