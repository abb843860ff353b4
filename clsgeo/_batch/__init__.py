"""Papermill runs, sweeps and their reports.

Its names are listed in __init__.pyi and imported on first use, so that the command line starts without torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
