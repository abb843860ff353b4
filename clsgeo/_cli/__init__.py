"""The command line: it parses arguments and prints messages."""

from ._app import main

__all__ = ["main"]
