"""Figures from tables. Nothing here computes a statistic."""

from ._figures import dendrogram, heatmaps, image_grid, square, trajectories
from ._style import Palette, legend_above, panels, plain, use_style

__all__ = [
    "Palette",
    "dendrogram",
    "heatmaps",
    "image_grid",
    "legend_above",
    "panels",
    "plain",
    "square",
    "trajectories",
    "use_style",
]
