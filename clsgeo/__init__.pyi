from ._base import DataWarning as DataWarning
from ._base import InputError as InputError
from ._states import States as States
from ._states import extract as extract
from ._studies import ClassEmbeddings as ClassEmbeddings
from ._studies import separability as separability
from .proximal import ProximalLayer as ProximalLayer

__version__: str
