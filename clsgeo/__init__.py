"""The geometry of a Vision Transformer's [CLS] token: kernel mean embeddings, and a proximal layer."""

import lazy_loader

__version__ = "0.1.0"
# The names are listed in __init__.pyi and imported on first use, so that the command line starts without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
