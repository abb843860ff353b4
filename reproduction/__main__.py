"""`python -m reproduction [RESULTS]`: take in the finished runs below RESULTS, then redraw the page and its figures."""

import io
import sys
from itertools import chain
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from PIL import Image

from clsgeo import plots

from . import kme_figures, prox_figures, runs
from .page import page

DOCS = Path(__file__).parents[1] / "docs"


def save(name: str, figure: Figure) -> None:
    """With a palette, which makes the file a third of the size."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=120, bbox_inches="tight")
    plt.close(figure)
    Image.open(png).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(DOCS / "figures" / f"{name}.png")


if __name__ == "__main__":
    for results in sys.argv[1:]:
        runs.collect(Path(results))
    (DOCS / "reproduction.md").write_text(page(), "utf-8")
    plots.use_style()
    for name, figure in chain(kme_figures.figures(), prox_figures.figures()):
        save(name, figure)
    print(DOCS / "reproduction.md")
