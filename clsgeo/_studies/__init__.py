"""Studies: states in, tidy tables out."""

from ._embeddings import ClassEmbeddings
from ._separability import separability

__all__ = ["ClassEmbeddings", "separability"]
