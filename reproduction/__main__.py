"""`python -m reproduction [RESULTS]`: take in the finished runs below RESULTS, then redraw the page and its figures."""

import sys
from itertools import chain
from pathlib import Path

from clsgeo import plots

from . import kme_figures, prox_figures, runs
from .page import page

DOCS = Path(__file__).parents[1] / "docs"


if __name__ == "__main__":
    for results in sys.argv[1:]:
        runs.collect(Path(results))
    (DOCS / "reproduction.md").write_text(page(), "utf-8")
    plots.use_style()
    for name, figure in chain(kme_figures.figures(), prox_figures.figures()):
        (DOCS / "figures" / f"{name}.png").write_bytes(plots._with_palette(plots._saved(figure, dpi=120)["png"]))
    print(DOCS / "reproduction.md")
