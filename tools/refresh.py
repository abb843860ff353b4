"""`make notebooks`: execute paired_py/, and replace the committed outputs and expected tables with the result."""

import os
import shutil
import sys
import time
from pathlib import Path

import jupytext
import nbformat

from clsgeo._batch._notebooks import Notebook, find_notebooks
from clsgeo._batch._runner import execute

from .exercises import answer_cells

ROOT = Path(__file__).parents[1]
UNREPEATABLE = {"cost.csv", "tsne.csv"}  # timings, and a drawing that any rounding rearranges


def refresh(notebook: Notebook) -> None:
    source = jupytext.read(notebook.path)
    count = len(source.cells)
    source.cells += answer_cells(source)
    for answer in source.cells[count:]:  # a wrong answer is reported here, and fails in `make regression`
        answer.metadata.tags = ["raises-exception"]
    executed = execute(source, notebook.name, {}, {})
    for answer in executed.cells[count:]:  # to be read against the answers' prose
        print("".join(out.get("text") or f"{out.get('ename')} in:\n{answer.source}" for out in answer.outputs), end="")
    executed.cells, executed.metadata = executed.cells[:count], {"kernelspec": executed.metadata.kernelspec}
    for number, cell in enumerate(executed.cells):
        tags = cell.metadata.get("tags", [])
        cell.id, cell.metadata = f"cell-{number}", {"tags": tags} if tags else {}
        if "hide-input" in tags:  # the tag folds it in the site and the report, and this in JupyterLab
            cell.metadata["jupyter"] = {"source_hidden": True}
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
