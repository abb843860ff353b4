"""The environment of every test, and of the kernels that nbval starts."""

import os
from collections import defaultdict
from itertools import groupby

import pytest
from nbval.plugin import IPyNbCell, IPyNbFile

from tools.exercises import answer_cells

os.environ["CLSGEO_PROGRESS"] = "0"
os.environ["CLSGEO_RESUME"] = "0"
os.environ["CLSGEO_DEVICE"] = "cpu"


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """After a notebook's last cell, its kernel runs the answers to its exercises, which assert what they claim."""
    extended = []
    for parent, group in groupby(items, lambda item: item.parent):
        extended += group
        for k, cell in enumerate(answer_cells(parent.nb) if isinstance(parent, IPyNbFile) else (), 1):
            options: dict[str, bool] = defaultdict(bool)
            extended.append(IPyNbCell.from_parent(parent, name=f"Answer {k}", cell_num=-k, cell=cell, options=options))
    items[:] = extended
