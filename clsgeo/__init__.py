"""The geometry of a Vision Transformer's [CLS] token: kernel mean embeddings, and a proximal layer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._errors import DataWarning, InputError

if TYPE_CHECKING:
    from ._embeddings import ClassEmbeddings
    from ._extract import extract
    from ._separability import separability
    from ._states import States
    from .proximal._layer import ProximalLayer

__version__ = "0.1.0"
__all__ = ["ClassEmbeddings", "DataWarning", "InputError", "ProximalLayer", "States", "extract", "separability"]

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "ClassEmbeddings": "._embeddings",
    "ProximalLayer": ".proximal._layer",
    "States": "._states",
    "extract": "._extract",
    "separability": "._separability",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'clsgeo' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
