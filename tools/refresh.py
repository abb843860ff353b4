"""`make notebooks`: execute paired_py/, and replace the committed outputs and expected tables with the result."""

import os
import shutil
import sys
import time
from pathlib import Path

import nbformat

from clsgeo._batch._parameters import Notebook, find_notebooks
from clsgeo._batch._runner import execute

ROOT = Path(__file__).parents[1]
UNREPEATABLE = {"cost.csv", "tsne.csv"}  # timings, and a drawing that any rounding rearranges


def refresh(notebook: Notebook) -> None:
    executed = execute(notebook, {})
    executed.metadata = {"kernelspec": executed.metadata.kernelspec}
    for number, cell in enumerate(executed.cells):
        cell.id, cell.metadata = f"cell-{number}", {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
    nbformat.write(executed, ROOT / "notebooks" / f"{notebook.name}.ipynb")
    expected = ROOT / "tests" / "expected" / notebook.name
    shutil.rmtree(expected, ignore_errors=True)
    expected.mkdir(parents=True)
    for table in Path(os.environ["CLSGEO_RESULTS"], notebook.name).glob("*.csv"):
        if table.name not in UNREPEATABLE:
            shutil.copy(table, expected)


if __name__ == "__main__":
    for notebook in find_notebooks(sys.argv[1:]):
        start = time.monotonic()
        refresh(notebook)
        print(f"{notebook.name}: {time.monotonic() - start:.0f} s", flush=True)
