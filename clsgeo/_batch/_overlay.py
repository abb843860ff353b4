"""A sweep's runs in one figure for each notebook."""

from collections.abc import Iterator

import pandas as pd

from .. import plots

# The columns to draw, as x, y and a panel for each value. A table takes the first row whose columns it has.
_VIEWS = [
    ("layer", "mmd2", "kernel"),
    ("layer", "mmd2", None),
    ("layer", "median_distance", None),
    ("steps", "on_others", "tokens"),
    ("after", "accuracy", "order"),
    ("configuration", "accuracy", "order"),
    ("configuration", "compactness", "order"),
    ("signal", "auroc", "task"),
    ("method", "accuracy", None),
]


def overlays(combined: pd.DataFrame) -> Iterator[tuple[str, bytes]]:
    """The name and content of each figure. `combined` holds the runs' main tables, as text."""
    plots.use_style()
    for notebook, rows in combined.groupby("notebook", sort=False):
        rows = rows.dropna(axis=1, how="all")
        for x, y, by in [view for view in _VIEWS if {*view} - {None} <= {*rows}][:1]:
            rows = rows.assign(**{name: pd.to_numeric(rows[name]) for name in {x, y} & {y, "layer", "steps"}})
            figure = plots.lines(rows, x, y, hue="run", by=by, errorbar=None, labels={y: f"mean {plots.in_words(y)}"})
            yield f"overlay_{notebook}.png", plots._saved(figure)["png"]
